"""`rank_by`: the arithmetic by which `/rank` turns a candidate's predictions and numbers into its value.

Python's parser reads it, since SQL would reserve an objective called `like`. It is never run as Python.
"""

import ast
import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = Mapping[str, NDArray[np.float64]]
_Part = Callable[[Numbers], Any]

_LONGEST = 500
_OPERATORS: dict[object, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    "abs": np.abs,
    "exp": np.exp,
    "ln": np.log,
    "log": np.log,
    "max": np.maximum,
    "min": np.minimum,
    "power": np.power,
    "sqrt": np.sqrt,
}
_ALLOWED = "use names, numbers, + - * / **, and abs, exp, ln, max, min, power or sqrt. Quote an unusual name"


@dataclass(frozen=True)
class Blend:
    """A parsed expression."""

    names: tuple[str, ...]
    """The objectives and the request's columns that it reads."""
    _compute: _Part

    def values(self, numbers: Numbers) -> NDArray[np.float64]:
        """Each candidate's value. It is not finite where the arithmetic is undefined."""
        with np.errstate(all="ignore"):
            return np.asarray(self._compute(numbers), np.float64)


@lru_cache(maxsize=64)
def parse_blend(text: str) -> Blend:
    """Parse an expression. Raises ValueError with the cause."""
    if len(text) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST} characters")
    names: list[str] = []
    try:
        compute = _compiled(ast.parse(f"({text}\n)", mode="eval").body, names)
    except (SyntaxError, RecursionError, OverflowError):
        raise ValueError(f"{text!r} is not an expression; {_ALLOWED}") from None
    return Blend(tuple(dict.fromkeys(names)), compute)


def check_blend(text: str, objectives: Collection[str], columns: Collection[str]) -> None:
    """Raise ValueError unless `text` ranks by some of `objectives`. `columns` are the log's known ones."""
    names = parse_blend(text).names
    # Any other name is a number of the request, so a mistyped objective would make every request fail.
    for name in (name for name in names if name not in objectives and name not in columns):
        spellings = {objective.casefold(): objective for objective in objectives}
        if close := difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=0.85):
            raise ValueError(f"{name!r} is not an objective; did you mean {spellings[close[0]]!r}?")
    if not any(name in objectives for name in names):
        raise ValueError(f"it reads no objective; use at least one of {', '.join(objectives)}")


def _compiled(part: ast.expr, names: list[str]) -> _Part:
    """A function that computes `part`. The names that it reads are added to `names`."""
    operator: np.ufunc | None = None
    match part:
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            names.append(name)
            return lambda numbers: numbers[name]
        case ast.Constant(value=int(written) | float(written)):
            number = float(written)
            return lambda _: number
        case ast.BinOp():
            operator, inner = _OPERATORS.get(type(part.op)), [part.left, part.right]
        case ast.UnaryOp():
            operator, inner = _OPERATORS.get(type(part.op)), [part.operand]
        case ast.Call(func=ast.Name(id=function), keywords=[]):
            operator, inner = _OPERATORS.get(function.lower()), part.args
    if operator is None or operator.nin != len(inner):
        raise ValueError(f"{ast.unparse(part)[:60]} cannot be used; {_ALLOWED}")
    operands = [_compiled(one, names) for one in inner]
    return lambda numbers: operator(*(operand(numbers) for operand in operands))
