"""`init --from`: a configuration for a file that we have never seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import polars as pl

from clickgate.config.families import DEFAULT_FAMILY, ONLINE_FAMILY
from clickgate.config.schema import COUNT_MEASURES, TaskName
from clickgate.errors import InputError
from clickgate.logs import deliveries, numbers
from clickgate.logs.formats.chunks import LINE, folded
from clickgate.logs.formats.sparse import FEATURES
from clickgate.logs.inference import kinds, names, roles, sample
from clickgate.logs.inference.kinds import Evidence, Judgement
from clickgate.logs.inference.proposal import Proposal
from clickgate.logs.inference.sample import Sample

_SMALL_ROWS = 50_000
_SMALL_SPLIT = {"validation": 0.15, "holdout": 0.2}
_MARGINS = (0.001, 0.005)
_NOISE = 0.25
"""Over sqrt(holdout rows of the rarer class): a rule of thumb for the least AUC gap the gate can see."""
_COUNTED_MIN_ROWS = 20_000
_COUNTED_MIN_KEYS = 50
_SPARSE_FORMATS = ("libsvm", "libffm", "vw")


@dataclass(frozen=True)
class Hints:
    """What the user has said."""

    label: str | None = None
    time: str | None = None
    exclude: Sequence[str] = ()
    task: TaskName | None = None


def infer(source: str, hints: Hints) -> Proposal:
    files = deliveries.find([source])
    try:
        return _Inference(sample.take(files), hints).propose()
    except InputError as error:
        raise InputError(f"Cannot make a workspace from {source}: {error}.") from None


@dataclass
class _Inference:
    found: Sample
    hints: Hints
    source: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    questions: list[str] = field(default_factory=list)

    def propose(self) -> Proposal:
        found, hints = self.found, self.hints
        self._describe_source()
        self.left_out.update({self._named(name, "--exclude"): "--exclude" for name in hints.exclude})
        self.columns["label"] = (
            self._named(hints.label, "--label")
            if hints.label
            else roles.label(self._open_columns(), hints.task, has_header=found.header is None)
        )
        decimal = self._decimal_mark()
        task, clicks = roles.task_and_clicks(found.rows[self.columns["label"]], hints.task, decimal)
        clock = self._choose_time()
        self._assign("id", roles.row_id(found.rows) if found.format not in _SPARSE_FORMATS else None)
        self._assign("weight", roles.weight(self._open_columns(), decimal))
        fields = self._choose_fields(task, clicks, decimal)
        is_sparse = "sparse" in self.columns
        settings = {
            "format": 1,
            "task": task,
            "model": ONLINE_FAMILY if is_sparse else DEFAULT_FAMILY,
            "source": self.source,
            "columns": self.columns,
            "entities": {} if is_sparse else self._entities(fields, clock),
            "split": _SMALL_SPLIT if found.size < _SMALL_ROWS else {},
            "gate": self._gate(clicks),
        }
        size = f"{found.size:,} rows" + " or more" * (found.size >= sample.COUNTED_ROWS)
        settings = {key: value for key, value in settings.items() if value}
        about = f"{size} of {'delimited text' if found.format == 'csv' else found.format}"
        return Proposal(about, settings, _COMMENTS | self.comments, self.left_out, tuple(self.questions))

    def _named(self, name: str, option: str) -> str:
        columns = self.found.rows.columns
        matches = [name] if name in columns else [found for found in columns if folded(found) == folded(name)]
        if not matches:
            raise InputError(f"{option} names {name!r}, but its columns are {', '.join(columns[:50])}")
        return matches[0]

    def _open_columns(self) -> pl.DataFrame:
        """Those that have no role yet."""
        taken = {*self.left_out, *(name for name in self.columns.values() if isinstance(name, str))}
        return pl.DataFrame([column for column in self.found.rows.iter_columns() if column.name not in taken])

    def _assign(self, role: str, name: str | None) -> None:
        if name in self._open_columns().columns:
            self.columns[role] = name

    def _describe_source(self) -> None:
        if self.found.format in _SPARSE_FORMATS:
            self.source["format"] = self.found.format
        if self.found.header:
            self.source["header"] = list(self.found.header)

    def _decimal_mark(self) -> str:
        rows = self.found.rows
        texts = [column for column in rows.iter_columns() if column.dtype == pl.String]
        amounts = [
            column.name
            for column in texts
            if not kinds.is_list(column, ",")
            and column.name not in self.left_out
            and column.head(1_000).str.contains(r"^[+-]?[\d.,]+$").sum() > column.head(1_000).count() / 2
        ]
        try:
            return numbers.decimal_mark(rows.hstack(self.found.marks), amounts) or "."
        except InputError as ambiguity:
            self.questions.append(str(ambiguity))
            return ","

    def _choose_time(self) -> roles.Clock | None:
        found = self.found
        clocks = [roles.clock(column, found.marks[LINE]) for column in self._open_columns().iter_columns()]
        chosen = roles.event_clock([clock for clock in clocks if clock])
        if self.hints.time:
            column = found.rows[self._named(self.hints.time, "--time")]
            example = kinds.as_categories(column).drop_nulls().head(1).to_list()
            unknown = (
                f"{column.name} holds {example}, which is neither ISO 8601 nor epoch. Set source.time_format"
            )
            chosen = roles.clock(column, found.marks[LINE], is_named=True)
            chosen = chosen or roles.Clock(column.name, None, column, question=unknown)
        for clock in filter(None, clocks):
            if chosen is None or clock.column != chosen.column:
                self.left_out[clock.column] = (
                    "it holds times, and a later row's time is never one seen before"
                )
        for name in names.among(self._open_columns().columns, names.TIMES[:-1]):
            if chosen is None:
                self.left_out[name] = "it is named like a time, but is none that is known; see --time"
        if chosen is None:
            self.comments["columns"] = "There is no time column, so rows are taken in order."
            return None
        self.columns["time"] = chosen.column
        self.questions += filter(None, [chosen.question])
        if chosen.pattern:
            self.source["time_format"] = chosen.pattern
        return chosen

    def _choose_fields(self, task: TaskName, clicks: pl.Series, decimal: str) -> dict[str, Judgement]:
        rows = self._open_columns()
        if self.found.format == "libffm":
            rows = rows.drop(
                name for name in rows.columns if name.endswith("_value") and _is_constant(rows[name])
            )
        if self.found.format in ("libsvm", "vw"):
            judged = {
                name: Judgement(None, "it is not a feature") for name in rows.columns if rows[name].count()
            }
            judged[FEATURES] = Judgement("sparse")
        else:
            usable = clicks.is_not_null()
            if "id" in self.columns or "time" in self.columns:
                # A repeated row would vouch for its twin, and would make a unique column look less so.
                usable &= self.found.rows.hash_rows().is_first_distinct()
            evidence = Evidence(clicks.filter(usable), task, decimal, kinds.list_separator(rows))
            judged = {
                column.name: kinds.judge(column.filter(usable), evidence) for column in rows.iter_columns()
            }
            if evidence.separator != ",":
                self.columns["multi_separator"] = evidence.separator
        fields = {name: judgement for name, judgement in judged.items() if judgement.kind}
        self.left_out.update({name: judged[name].reason for name in judged if name not in fields})
        if not fields:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in list(self.left_out.items())[:20])
            raise InputError(f"no column is left to learn from ({reasons or 'it has no other'})")
        categorical = [name for name in fields if fields[name].kind == "categorical"]
        for role, usual in (("user", names.USERS), ("item", names.ITEMS), ("position", names.POSITIONS)):
            if fitting := names.among(categorical, usual):
                self.columns[role] = fitting[0]
        for kind in ("numeric", "categorical", "multi", "sparse"):
            if listed := [name for name in fields if fields[name].kind == kind]:
                self.columns[kind] = listed
        return fields

    def _entities(self, fields: dict[str, Judgement], clock: roles.Clock | None) -> dict[str, Any]:
        keys: dict[str, str] = {role: self.columns[role] for role in ("user", "item") if role in self.columns}
        many_valued = [name for name, judged in fields.items() if judged.distinct >= _COUNTED_MIN_KEYS]
        many_valued = [name for name in many_valued if fields[name].kind == "categorical"]
        if not keys and many_valued and self.found.size >= _COUNTED_MIN_ROWS:
            keys = {"context": max(many_valued, key=lambda name: fields[name].auc)}
        window = "7d"
        if clock and not clock.question and clock.times.max() - clock.times.min() > timedelta(days=7):  # type: ignore[operator]
            window = "30d"
        return {
            entity: {"key": key, "counts": {"window": window, "step": "1h"}}
            for entity, key in keys.items()
            if not any(f"{entity}_{measure}" in self.found.rows.columns for measure in COUNT_MEASURES)
        }

    def _gate(self, clicks: pl.Series) -> dict[str, float]:
        size, (least, most) = self.found.size, _MARGINS
        if size >= sample.COUNTED_ROWS:
            return {"margin": least}
        holdout = size * (_SMALL_SPLIT["holdout"] if size < _SMALL_ROWS else 0.1)
        rate = clicks.sum() / clicks.count()
        noise = _NOISE / math.sqrt(max(holdout * min(float(rate), 1 - float(rate)), 1))
        margin = min(math.ceil(noise / least) * least, most)
        if margin > least:
            self.comments["gate.margin"] = (
                f"Suits a holdout of about {holdout:,.0f} rows. With millions of rows, use {least}."
            )
        return {"margin": round(margin, 3)}


def _is_constant(column: pl.Series) -> bool:
    return column.drop_nulls().n_unique() <= 1


_COMMENTS = {
    "source.header": "The file has no header line. Rename a column here and below alike.",
    "columns.id": "Rows with an id that is already stored are duplicates, so it must be unique across files.",
    "columns.weight": "How much each row counts. If it describes the item, list it under numeric instead.",
    "columns.position": "Trained on, and held fixed when serving.",
    "columns.sparse": "name:value pairs without fields, which only fm-ftrl reads.",
    "entities": "Feast keeps rolling impression and click counts for each of these. Add side tables here.",
    "split": "A small log needs larger shares to judge a model on.",
}
