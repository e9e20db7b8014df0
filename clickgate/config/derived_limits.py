"""Refuses SQL under `derived` that would take too much time or memory, before Polars is given any of it.

A short expression can be costly in three ways. Polars's planning grows with the cube of its depth. Polars
writes some functions out with an argument repeated, so nesting them doubles the work at each level. And text
that is repeated or joined to itself grows in the same way. Each is bounded here from the parsed expression.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp
from sqlglot.tokens import TokenType

from clickgate.config.schema import Kind

MOST_CHARACTERS = 100_000
MOST_PARTS = 50_000
"""This limit and the one above are for all expressions together. Parts count as Polars writes them out."""
MOST_DEPTH = 500
"""Each term of a sum, and each `when` of a `case`, is a level."""
MOST_NESTED_BRACKETS = 50
MOST_NESTED_TYPES = 6
"""How deep calls such as `date(...)` may be nested. sqlglot reads each twice, first as a type."""
MOST_READS = 1_000
"""The most ways in which an expression may read others, directly or not."""
MOST_COPIES = 32
"""The most copies of one column that any value of an expression may hold."""
MOST_ADDED_CHARACTERS = 4_096
"""The most characters that such a value may hold besides those copies."""

_NUMBER_CHARACTERS = 8
_UNKNOWN_REPETITION = 5
_ADDED = ""
_GIVES_A_NUMBER = (exp.Mul, exp.Div, exp.Sub, exp.Mod, exp.Length, exp.StrPosition, exp.ArraySize)
_GIVES_A_TRUTH = (exp.Predicate, exp.Connector, exp.Not, exp.ArrayContains, exp.StartsWith, exp.RegexpLike)
_GIVES_AN_ARGUMENT = (exp.Case, exp.If, exp.Coalesce, exp.Greatest, exp.Least)
_GIVES_A_PIECE = (exp.Nullif, exp.Substring, exp.Left, exp.Right, exp.Trim, exp.SplitPart, exp.Split)
_MAY_REPEAT = (exp.Func, exp.Between, exp.In, exp.Bracket)
_WRITTEN_ONCE = (exp.Connector, exp.Cast, exp.If)
_CONSTANTS = (exp.Literal, exp.Null, exp.Boolean, exp.Var, exp.Identifier, exp.DataType, exp.JSONPath)

Length = Counter[str]
"""The longest that a value can be: so many copies of each column, and so many characters under `_ADDED`."""


class LimitError(ValueError):
    """An expression is past a limit. The message says which."""


class Limits:
    """Counts what the expressions of one configuration cost, and refuses the one that passes a limit."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self._characters = self._parts = 0
        self._reads: dict[str, int] = {}
        self._lengths = {
            name: _added(_NUMBER_CHARACTERS) for name, kind in kinds.items() if kind == "numeric"
        }

    def parse(self, sql: str) -> exp.Expr:
        """Parse an expression and check its size. Text that is not SQL raises sqlglot's errors."""
        self._characters += len(sql)
        if self._characters > MOST_CHARACTERS:
            raise LimitError(f"the expressions together hold at most {MOST_CHARACTERS:,} characters")
        _require_shallow_brackets(sql)
        tree = sqlglot.parse_one(sql, read="duckdb")
        depths: dict[int, int] = {}
        parts: dict[int, int] = {}
        for node in _leaves_first(tree):
            depths[id(node)] = _levels(node) + max(
                (depths[id(c)] for c in node.iter_expressions()), default=0
            )
            if depths[id(node)] > MOST_DEPTH:
                raise LimitError(f"it is over {MOST_DEPTH} terms or branches deep; divide it")
            own = 1 + (len(node.name) // 100 if isinstance(node, exp.Literal) else 0)
            parts[id(node)] = own + sum(parts[id(child)] * times for child, times in _repetitions(node))
            if self._parts + parts[id(node)] > MOST_PARTS:
                raise LimitError(
                    f"the expressions together have over {MOST_PARTS:,} parts. Functions such as nullif and "
                    "split_part count their argument twice, so give a deeply nested one a name of its own"
                )
        self._parts += parts[id(tree)]
        return tree

    def admit(self, name: str, tree: exp.Expr, reads: Iterable[str]) -> None:
        """Check the size of the expression's value. The expressions that it reads must be admitted first."""
        self._reads[name] = sum(1 + self._reads[read] for read in reads if read in self._reads)
        if self._reads[name] > MOST_READS:
            raise LimitError(f"it reads other expressions in over {MOST_READS:,} ways")
        lengths: dict[int, Length] = {}
        for node in _leaves_first(tree):
            if isinstance(node, exp.Column):
                lengths[id(node)] = self._lengths.get(node.name, Counter({node.name: 1}))
                continue
            length = lengths[id(node)] = _length(node, lengths)
            for column, count in length.items():
                if column != _ADDED and count > MOST_COPIES:
                    raise LimitError(f"it could give over {MOST_COPIES} copies of {column!r}")
            if length[_ADDED] > MOST_ADDED_CHARACTERS and not isinstance(node, (exp.Literal, exp.Array)):
                raise LimitError(f"it could add over {MOST_ADDED_CHARACTERS:,} characters to what it reads")
        self._lengths[name] = lengths[id(tree)]


def _require_shallow_brackets(sql: str) -> None:
    types, is_type, before = sqlglot.Dialect.get_or_raise("duckdb").parser_class.TYPE_TOKENS, [], None
    for kind in (token.token_type for token in sqlglot.tokenize(sql, read="duckdb")):
        if kind in (TokenType.L_PAREN, TokenType.L_BRACKET):
            is_type.append(before in types)
            if len(is_type) > MOST_NESTED_BRACKETS:
                raise LimitError(f"its brackets are nested over {MOST_NESTED_BRACKETS} deep; divide it")
            if is_type[-1] and sum(is_type) > MOST_NESTED_TYPES:
                raise LimitError(f"calls with the name of a type are nested over {MOST_NESTED_TYPES} deep")
        elif kind in (TokenType.R_PAREN, TokenType.R_BRACKET) and is_type:
            is_type.pop()
        before = kind


def _leaves_first(tree: exp.Expr) -> list[exp.Expr]:
    return [*tree.bfs()][::-1]


def _levels(node: exp.Expr) -> int:
    if isinstance(node, exp.Case):
        return len(node.args["ifs"])
    if isinstance(node, (exp.In, exp.Func)):
        return max(sum(not _is_constant(child) for child in node.expressions), 1)
    return int(not isinstance(node, (exp.Column, *_CONSTANTS)))


def _is_constant(node: exp.Expr) -> bool:
    return isinstance(node, _CONSTANTS) or node.is_number


def _repetitions(node: exp.Expr) -> list[tuple[exp.Expr, int]]:
    """Ask Polars how often it writes out each argument, by putting a column in the place of each."""
    children = [*node.iter_expressions()]
    if isinstance(node, exp.Case):
        return [(child, len(node.args["ifs"]) if child is node.this else 1) for child in children]
    names = {id(child): f"c{place}" for place, child in enumerate(children) if not _is_constant(child)}
    if not names or isinstance(node, _WRITTEN_ONCE) or not isinstance(node, _MAY_REPEAT):
        return [(child, 1) for child in children]

    def stand_in(argument: Any) -> Any:
        if isinstance(argument, list):
            return [*map(stand_in, argument)]
        if not isinstance(argument, exp.Expr):
            return argument
        return exp.column(names[id(argument)]) if id(argument) in names else argument.copy()

    call = type(node)(**{key: stand_in(argument) for key, argument in node.args.items()})
    try:
        sql = call.sql("duckdb", unsupported_level=sqlglot.ErrorLevel.IGNORE)
        written = Counter(pl.sql_expr(sql).meta.root_names())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, sqlglot.errors.SqlglotError):
        return [(child, _UNKNOWN_REPETITION) for child in children]
    return [(child, max(written[names.get(id(child), "")], 1)) for child in children]


def _length(node: exp.Expr, known: Mapping[int, Length]) -> Length:
    """The longest value that a node can give, worked out from the `known` lengths of its arguments."""
    if isinstance(node, exp.Literal):
        return _added(len(node.name) if node.is_string else _NUMBER_CHARACTERS)
    is_cast_to_number = isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.NUMERIC_TYPES, "boolean")
    if is_cast_to_number or isinstance(node, _GIVES_A_NUMBER + _GIVES_A_TRUTH):
        return _added(_NUMBER_CHARACTERS)
    if isinstance(node, _GIVES_A_PIECE):
        return known[id(node.this)]
    lengths = [known[id(child)] for child in node.iter_expressions()]
    if isinstance(node, _GIVES_AN_ARGUMENT):
        return reduce(or_, lengths)
    return _grown(node, sum(lengths, Counter()), known)


def _grown(node: exp.Expr, joined: Length, known: Mapping[int, Length]) -> Length:
    """The length of a call's value. Most are no longer than the arguments `joined`, but these can be."""
    if isinstance(node, exp.Repeat):
        return _times(known[id(node.this)], _number(node, node.args["times"]))
    if isinstance(node, exp.Pad):
        return joined + _added(_number(node, node.expression))
    if isinstance(node, exp.GenerateSeries):
        bounds = (_number(node, bound) for bound in (node.args.get("start"), node.args.get("end")) if bound)
        return _added(_NUMBER_CHARACTERS * sum(bounds))
    if isinstance(node, exp.Replace):
        old = node.expression.name if node.expression.is_string else ""
        growth = len(_text(node, node.args.get("replacement")).encode()) / max(len(old.encode()), 1)
        return _times(known[id(node.this)], max(growth, 1))
    if isinstance(node, exp.RegexpReplace):
        new, flags = _text(node, node.args.get("replacement")), _text(node, node.args.get("modifiers"))
        growth = len(new) if "g" in flags else len(re.findall(r"\\\d", new))
        return _times(known[id(node.this)], max(growth, 1)) + _added(len(new))
    if isinstance(node, exp.ArrayToString):
        between = _text(node, node.expression) + _text(node, node.args.get("null"))
        return _times(known[id(node.this)], max(len(between), 1))
    if isinstance(node, exp.ConcatWs):
        return joined + _times(known[id(node.expressions[0])], len(node.expressions))
    if isinstance(node, exp.Format):
        fields = re.findall(r"%[^a-zA-Z%]*|\{[^}]*}", _text(node, node.this))
        widths = sum(float(digits) for field in fields for digits in re.findall(r"\d+", field))
        return _times(joined, max(len(fields) - len(node.expressions) + 1, 1)) + _added(widths)
    return joined


def _added(characters: float) -> Length:
    return Counter({_ADDED: math.ceil(min(characters, 1e18))})


def _times(length: Length, factor: float) -> Length:
    return Counter({name: math.ceil(min(count * factor, 1e18)) for name, count in length.items()})


def _number(call: exp.Expr, argument: exp.Expr) -> float:
    if not argument.is_number:
        raise LimitError(_needs(call, "a plain number for its length"))
    return abs(float(argument.to_py()))


def _text(call: exp.Expr, argument: exp.Expr | None) -> str:
    if argument is not None and not argument.is_string:
        raise LimitError(_needs(call, "a text in quotes for what it inserts"))
    return "" if argument is None else argument.name


def _needs(call: exp.Expr, what: str) -> str:
    return f"{call.sql('duckdb')[:60]} needs {what}, or a row could make it of any size"
