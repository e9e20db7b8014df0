"""`init --from`: a configuration for a file that we have never seen. Where the evidence is weak, it asks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, get_args

import polars as pl

from clickgate.config.families import DEFAULT_FAMILY, ONLINE_FAMILY
from clickgate.config.schema import COUNT_MEASURES, MISSING, Kind, TaskName
from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.logs import deliveries
from clickgate.logs.formats import sparse
from clickgate.logs.formats.chunks import folded
from clickgate.logs.inference import clocks, kinds, names, roles, sample
from clickgate.logs.inference.kinds import Judgement
from clickgate.logs.inference.proposal import Proposal
from clickgate.logs.inference.sample import Sample
from clickgate.logs.rows import ROUNDED_ID

_SMALL_ROWS = 50_000
_SMALL_SPLIT = {"validation": 0.15, "holdout": 0.2}
_MARGINS = (0.001, 0.005)
_NOISE = 0.25
"""Over sqrt(holdout rows of the rarer class): a rule of thumb for the least AUC gap the gate can see."""
_COUNTED_MIN_ROWS, _COUNTED_MIN_KEYS = 20_000, 50


@dataclass(frozen=True)
class Hints:
    """What the user has said."""

    label: str | None = None
    time: str | None = None
    exclude: Sequence[str] = ()
    task: TaskName | None = None
    impressions: str | None = None
    source: Source = field(default_factory=Source)


def infer(source: str, hints: Hints) -> Proposal:
    files = deliveries.find([source])
    try:
        return _Inference(sample.take(files, hints.source), hints).propose()
    except InputError as error:
        way = " (give init a setting as --set source.NAME=VALUE)" * ("source." in str(error))
        raise InputError(f"Cannot make a workspace from {source}: {error}{way}.") from None


class _Inference:
    def __init__(self, found: Sample, hints: Hints) -> None:
        self.found, self.hints = found, hints
        self.source = found.source.model_dump(mode="json", exclude_unset=True)
        self.columns: dict[str, Any] = {}
        self.left_out = {self._named(name, "--exclude"): "--exclude" for name in hints.exclude}

    def propose(self) -> Proposal:
        found, hints = self.found, self.hints
        decimal = found.source.decimal or kinds.decimal_mark(self._open_columns(), found.marks)
        given = {"label": hints.label, "impressions": hints.impressions}
        named = {role: self._named(name, f"--{role}") for role, name in given.items() if name}
        target = roles.target(self._open_columns(), found, hints.task, decimal, named)
        self._assign(label=target.label, impressions=target.impressions)
        clock = self._choose_time()
        self._assign(id=roles.row_id(found.rows), weight=roles.weight(self._open_columns(), decimal))
        fields = self._choose_fields(target, decimal)
        is_sparse = "sparse" in self.columns
        settings = {
            "format": 1,
            "task": target.task,
            "model": ONLINE_FAMILY if is_sparse else DEFAULT_FAMILY,
            "source": self.source,
            "columns": self.columns,
            "entities": {} if is_sparse else self._entities(fields, clock),
            "split": _SMALL_SPLIT if found.size < _SMALL_ROWS else {},
            "gate": {"margin": _margin(found.size, target.rarer_share)},
        }
        size = f"{found.size:,} rows" + " or more" * (found.size >= sample.COUNTED_ROWS)
        about = f"{size} of {'delimited text' if found.format == 'csv' else found.format}"
        warnings = [*found.warnings, *(judged.reason for judged in fields.values() if judged.reason)]
        return Proposal(
            about, {key: value for key, value in settings.items() if value}, self.left_out, warnings
        )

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

    def _assign(self, **named: str | None) -> None:
        self.columns |= {role: name for role, name in named.items() if name and name not in self.left_out}

    def _choose_time(self) -> clocks.Clock | None:
        named = self.hints.time and self._named(self.hints.time, "--time")
        is_aggregated = "impressions" in self.columns
        chosen, others = clocks.choose(self._open_columns(), self.found, named, is_aggregated=is_aggregated)
        self.left_out |= others
        if chosen:
            self.columns["time"] = chosen.column
            self.source |= {"time_format": chosen.pattern} if chosen.pattern else {}
        return chosen

    def _choose_fields(self, target: roles.Target, decimal: str) -> dict[str, Judgement]:
        found, rows = self.found, self._open_columns()
        if found.format == "libffm":
            rows = rows.drop(
                n for n in rows.columns if "_value" in n and rows[n].drop_nulls().n_unique() <= 1
            )
        if found.format in ("libsvm", "vw"):
            judged = {
                name: Judgement(None, "it is not a feature") for name in rows.columns if rows[name].count()
            }
            judged[sparse.FEATURES] = Judgement("sparse")
        else:
            usable = target.clicks.is_not_null()
            if "id" in self.columns or "time" in self.columns:
                # A repeated row would vouch for its twin, and would make a unique column look less so.
                usable &= found.rows.hash_rows().is_first_distinct()
            target = target._replace(clicks=target.clicks.filter(usable))
            judged = {column.name: kinds.judge(column.filter(usable), target, decimal) for column in rows}
        fields = {name: judgement for name, judgement in judged.items() if judgement.kind}
        self.left_out |= {name: judged[name].reason for name in judged if name not in fields}
        if not fields:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in list(self.left_out.items())[:20])
            raise InputError(f"no column is left to learn from ({reasons or 'it has no other'})")
        for role, usual in (("user", names.USERS), ("item", names.ITEMS), ("position", names.POSITIONS)):
            self._assign(**{role: next(iter(names.among(self._keys(fields), usual)), None)})
        for kind in get_args(Kind):
            if listed := [name for name in fields if fields[name].kind == kind]:
                self.columns["vectors" if kind == "vector" else kind] = listed
        separators = {name: judged.separator for name, judged in fields.items() if judged.separator}
        if (used := set(separators.values())) - {","}:
            self.columns["multi_separator"] = separators if len(used) > 1 else used.pop()
        # These formats have a null of their own, so the text NA is North America or Namibia.
        texts = (
            rows[name].explode() if rows[name].dtype.is_nested() else rows[name]
            for name in fields
            if fields[name].kind in ("categorical", "multi")
        )
        if found.format in ("parquet", "jsonl") and any(
            text.cast(str).is_in(MISSING).any() for text in texts if not text.dtype.is_float()
        ):
            self.columns["missing"] = []
        return fields

    def _keys(self, fields: dict[str, Judgement]) -> list[str]:
        """The fields that rows can be grouped by. Ingest would refuse a key that was rounded."""
        columns = (self.found.rows[name] for name in fields if fields[name].kind == "categorical")
        return [
            column.name
            for column in columns
            if not roles.as_categories(column).str.contains(ROUNDED_ID).any()
        ]

    def _entities(self, fields: dict[str, Judgement], clock: clocks.Clock | None) -> dict[str, Any]:
        keys: dict[str, str] = {role: self.columns[role] for role in ("user", "item") if role in self.columns}
        if not keys and self.found.size >= _COUNTED_MIN_ROWS:
            many_valued = [name for name in self._keys(fields) if fields[name].distinct >= _COUNTED_MIN_KEYS]
            keys = {"context": max(many_valued, key=lambda name: fields[name].auc)} if many_valued else {}
        is_long = clock and clock.times.max() - clock.times.min() > timedelta(days=7)  # type: ignore[operator]
        return {
            entity: {"key": key, "counts": {"window": "30d" if is_long else "7d", "step": "1h"}}
            for entity, key in keys.items()
            if not any(f"{entity}_{measure}" in self.found.rows.columns for measure in COUNT_MEASURES)
        }


def _margin(size: int, rarer_share: float) -> float:
    (least, most), holdout = _MARGINS, size * (0.2 if size < _SMALL_ROWS else 0.1)
    noise = _NOISE / math.sqrt(max(holdout * rarer_share, 1))
    return least if size >= sample.COUNTED_ROWS else round(min(math.ceil(noise / least) * least, most), 3)
