"""Proposes a configuration for an unknown file, for `init --from`. Where the evidence is weak, it asks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import polars as pl

from clickgate.config.families import DEFAULT_FAMILY, ONLINE_FAMILY
from clickgate.config.schema import COUNT_MEASURES, MISSING, TaskName
from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.formats.sparse import FEATURES
from clickgate.ingestion.inference import click_files, clocks, kinds, labels, lists, reports, sample
from clickgate.ingestion.inference.further_objectives import as_objective
from clickgate.ingestion.inference.kinds import Judgement
from clickgate.ingestion.inference.proposal import Proposal
from clickgate.ingestion.inference.sample import MOST, Sample, as_categories
from clickgate.ingestion.inference.side_tables import with_side_table
from clickgate.ingestion.rows import ROUNDED_ID
from clickgate.ingestion.values import names, numbers
from clickgate.ingestion.values.chunks import LINE, TEXT, folded
from clickgate.ingestion.values.names import among

_SMALL_ROWS = 50_000
_MARGINS = (0.001, 0.005)
_NOISE = 0.25
"""Divided by the root of the holdout's rows of the rarer class, this is the least AUC gap that shows."""
_COUNTED_MIN_ROWS, _COUNTED_MIN_KEYS = 20_000, 50
_HAS_FIELDS = "its indices fall into fields; to use any model family, add --set source.format=libsvm-fields"


class Hints(NamedTuple):
    """What the user has said."""

    label: str | None = None
    time: str | None = None
    exclude: Sequence[str] = ()
    task: TaskName | None = None
    impressions: str | None = None
    source: Source = Source()
    id: str | None = None
    objectives: Sequence[str] = ()


def infer(source: str, hints: Hints, clicks: str | None = None, sides: Mapping[str, str] = {}) -> Proposal:
    """Propose settings for the log at `source`, which has no label if `clicks` are given apart.

    `sides` has the address of each entity's side table.
    """
    files = deliveries.find([source])
    try:
        found = sample.take(files, hints.source)
        made = _Inference(found, hints).propose() if clicks is None else _with_clicks(found, hints, clicks)
        for name, address in sides.items():
            made = with_side_table(made, found, name, address)
        return made
    except InputError as error:
        way = " (give init a setting as --set source.NAME=VALUE)" * ("source." in str(error))
        raise InputError(f"Cannot make a workspace from {source}: {error}{way}.") from None


def _with_clicks(found: Sample, hints: Hints, address: str) -> Proposal:
    if hints.task == "regression" or hints.impressions:
        raise InputError("--clicks gives each row a label of 0 or 1; leave out --task and --impressions")
    clicks, label = click_files.take(address, hints.source), hints.label or "click"
    link = click_files.find_link(found.rows.drop(LINE, TEXT), clicks.rows.drop(LINE, TEXT))
    if link.impressions in hints.exclude:
        raise InputError(f"{link.impressions} joins the clicks to it, so it cannot be excluded")
    hints = hints._replace(label=label, task="binary", id=link.impressions)
    proposal = _Inference(click_files.labelled(found, clicks.rows, link, label), hints).propose()
    section, warnings = click_files.settings(found, clicks, link, proposal.settings)
    return replace(
        proposal, settings=proposal.settings | {"clicks": section}, warnings=proposal.warnings + warnings
    )


class _Inference:
    def __init__(self, found: Sample, hints: Hints) -> None:
        self.found, self.hints, self.rows = found, hints, found.rows.drop(LINE, TEXT)
        self.columns: dict[str, Any] = {}
        self.left_out = {self._named(name, "exclude"): "--exclude" for name in hints.exclude}
        self.objectives: dict[str, Any] = {self._named(name, "objective"): {} for name in hints.objectives}
        self.outcomes: list[str] = []

    def propose(self) -> Proposal:
        found, hints = self.found, self.hints
        given = {"label": hints.label, "impressions": hints.impressions, "time": hints.time}
        given_names = {role: self._named(name, role) for role, name in given.items() if name}
        counted = [name for role, name in given_names.items() if role != "time" and hints.impressions]
        marks = found.rows[[LINE, TEXT]]
        found.decimal = found.source.decimal or lists.decimal_mark(self._open(), marks, counted)
        target = labels.choose(self._open(), found, hints.task, given_names)
        if target.impressions:
            found = self.found = sample.without_totals(found, target.label, target.impressions)
            reports.require_possible_counts(found, target.label, target.impressions)
            self.rows = found.rows.drop(LINE, TEXT)
            target = labels.of_report(found, target.label, target.impressions)
        self.columns["label"] = target.label
        self._assign("impressions", filter(None, [target.impressions]))
        is_long = self._choose_time(given_names.get("time")) > timedelta(days=7)
        # In a report of one period an ad's id is unique too, and the next period would repeat it.
        may_have_id = "time" in self.columns or not target.impressions
        ids = filter(self._is_row_id, among(self._open().columns, names.ROW_IDS) if may_have_id else ())
        self._assign("id", [hints.id] if hints.id else ids)
        self._assign("weight", filter(self._is_weight, among(self._open().columns, names.WEIGHTS)))
        self.left_out |= reports.outcomes(self._open(), found, target.label, target.impressions)
        fields = self._choose_fields(target)
        self._keep_decimal_comma()
        keys = {} if "sparse" in self.columns else self._counted_keys(fields)
        counts = {"window": "30d" if is_long else "7d", "step": "1h"}
        settings = {
            "format": 1,
            "task": target.task,
            "model": ONLINE_FAMILY if "sparse" in self.columns else DEFAULT_FAMILY,
            "source": found.source.model_dump(mode="json", exclude_unset=True),
            "columns": self.columns,
            "objectives": {name: self._objective(name, target) for name in self.objectives},
            "entities": {entity: {"key": key, "counts": counts} for entity, key in keys.items()},
            "gate": {"margin": _margin(found.size, target.clicks)},
        }
        size = f"{found.size:,} rows" + " or more" * (found.size >= sample.COUNTED_ROWS)
        about = f"{size} of {'delimited text' if found.format == 'csv' else found.format}"
        settings = {key: value for key, value in settings.items() if value}
        could_be = {
            name: as_objective(self.rows[name], target, found)
            for name in self.outcomes
            if not target.impressions
        }
        proposed = {name: own for name, own in could_be.items() if own is not None}
        return Proposal(about, settings, self.left_out, list(dict.fromkeys(found.warnings)), proposed)

    def _objective(self, name: str, target: labels.Target) -> dict[str, Any]:
        if (settings := as_objective(self.rows[name], target, self.found)) is None:
            raise InputError(f"--objective {name}: it holds neither labels nor numbers; see source.labels")
        return settings

    def _named(self, name: str, option: str) -> str:
        columns = self.rows.columns
        matches = [name] if name in columns else [found for found in columns if folded(found) == folded(name)]
        if not matches:
            raise InputError(f"--{option} names {name!r}, but its columns are {', '.join(columns[:50])}")
        return matches[0]

    def _open(self) -> pl.DataFrame:
        """The columns that have no role yet."""
        taken = {
            *self.left_out,
            *self.objectives,
            *(name for name in self.columns.values() if isinstance(name, str)),
        }
        return pl.DataFrame([column for column in self.rows if column.name not in taken])

    def _assign(self, role: str, candidates: Iterable[str]) -> None:
        if name := next(iter(candidates), None):
            self.columns[role] = name

    def _choose_time(self, given: str | None) -> timedelta:
        """Choose the time column, and return how long a time the sample spans."""
        found, rows = self.found, self._open()
        timed = [clock for c in rows if (clock := clocks.of_column(c, found, is_given=c.name == given))]
        # Splits never divide a timestamp, so a few times will do only if more may follow or a row is many.
        fewest = 3 if "impressions" in self.columns or found.size >= sample.COUNTED_ROWS else 10
        chosen = next((c for c in timed if c.column == given), None) or clocks.choose(timed, found, fewest)
        for name in among(rows.columns, names.TIMES) if chosen is None else ():
            self.left_out[name] = "it is named like a time, but is none that is known; see --time"
        for name in (clock.column for clock in timed if clock is not chosen):
            self.left_out[name] = "it holds times, and a later row's time is never one seen before"
        if chosen is None:
            return timedelta(0)
        if chosen.question:
            raise InputError(chosen.question)
        self.columns["time"] = chosen.column
        if chosen.pattern:
            found.source = found.source.model_copy(update={"time_format": chosen.pattern})
        return chosen.times.max() - chosen.times.min()  # type: ignore[operator, return-value]

    def _is_exact(self, name: str) -> bool:
        """Whether no value was rounded to a float. Ingest would refuse such an id or key."""
        return not as_categories(self.rows[name]).str.contains(ROUNDED_ID).any()

    def _is_row_id(self, name: str) -> bool:
        """Whether the column is filled, and repeats a value only where the whole row is repeated."""
        ids = as_categories(self.rows[name])
        repeated = self.rows.filter(ids.is_duplicated() & ids.is_not_null())
        is_filled = ids.count() >= MOST * len(ids)
        return is_filled and self._is_exact(name) and repeated.n_unique() == repeated[name].n_unique()

    def _is_weight(self, name: str) -> bool:
        return bool((labels.amounts(self.rows[name], self.found) >= 0).sum() >= MOST * self.rows.height)

    def _judge(self, target: labels.Target) -> dict[str, Judgement]:
        rows, usable = list(self._open()), target.clicks.is_not_null()
        if self.found.format in ("libsvm", "vw"):
            self.found.warnings += [_HAS_FIELDS] * lists.are_fields(self.rows[FEATURES])
            unused = {c.name: Judgement(None, "it is not a feature") for c in rows if c.count()}
            return unused | {FEATURES: Judgement("sparse")}
        if self.found.format in ("libffm", "libsvm-fields"):
            rows = [c for c in rows if not c.name.endswith("_value") or c.drop_nulls().n_unique() > 1]
        if "id" in self.columns or "time" in self.columns:
            # A repeated row would vouch for its twin, and would make a unique column look less so.
            usable &= self.rows.hash_rows().is_first_distinct()
        target = target._replace(clicks=target.clicks.filter(usable))
        judged = {c.name: kinds.judge(c.filter(usable), target, self.found.decimal) for c in rows}
        categories = [c for c in rows if judged[c.name].kind == "categorical"]
        return kinds.with_histories(judged, self.rows, categories, self.found.decimal)

    def _choose_fields(self, target: labels.Target) -> dict[str, Judgement]:
        judged = self._judge(target)
        fields = {name: judgement for name, judgement in judged.items() if judgement.kind}
        self.left_out |= {name: str(judged[name].reason) for name in judged if name not in fields}
        self.outcomes = [name for name, judgement in judged.items() if judgement.is_outcome]
        if not fields:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in list(self.left_out.items())[:20])
            raise InputError(f"no column is left to learn from ({reasons or 'it has no other'})")
        doubt = "{} is very strong ({}); --exclude it unless it is known before the impression"
        self.found.warnings += [doubt.format(name, one.reason) for name, one in fields.items() if one.reason]
        categorical = [name for name in fields if fields[name].kind == "categorical"]
        for role, usual in (("user", names.USERS), ("item", names.ITEMS), ("position", names.POSITIONS)):
            self._assign(role, filter(self._is_exact, among(categorical, usual)))
        self.columns |= kinds.sections(fields)
        separators = {name: one.separator for name, one in fields.items() if one.separator}
        if (used := set(separators.values())) - {","}:
            self.columns["multi_separator"] = separators if len(used) > 1 else used.pop()
        texts = [self.rows[name] for name in categorical if self.rows[name].dtype == pl.String]
        if (missing := self._missing_words(texts)) != MISSING:
            self.columns["missing"] = list(missing)
        return fields

    def _missing_words(self, categories: list[pl.Series]) -> tuple[str, ...]:
        """The words that stand for a missing category. NA may be Namibia, and None may be an answer."""
        if self.found.format in ("parquet", "jsonl"):  # These have a null of their own.
            return () if any(column.is_in(MISSING).any() for column in categories) else MISSING
        values = {
            w for w in ("NA", "None") if any(w in column and column.has_nulls() for column in categories)
        }
        # A later file may bring Namibia, unless NA is how these files write a missing value.
        codes = {c.name for c in categories if c.n_unique() > 2 and c.str.contains("^[A-Z]{2,5}$").all()}
        if codes and not any(c.dtype == pl.String and c.name not in codes and "NA" in c for c in self.rows):
            values |= {"NA"} if any(self.rows[name].str.len_bytes().min() == 2 for name in codes) else set()
        return tuple(word for word in MISSING if word not in values)

    def _keep_decimal_comma(self) -> None:
        """Write the decimal comma down if only an unused column shows it. Ingest would misread 1.072."""
        found, read = self.found, [self.columns["label"], *self.columns.get("numeric", ())]
        if found.decimal == "," and not found.source.decimal and "impressions" not in self.columns:
            with suppress(InputError):
                if numbers.decimal_mark(found.rows, read) == ".":
                    found.source = found.source.model_copy(update={"decimal": ","})

    def _counted_keys(self, fields: dict[str, Judgement]) -> dict[str, str]:
        keys: dict[str, str] = {role: self.columns[role] for role in ("user", "item") if role in self.columns}
        many = [n for n in self.columns.get("categorical", ()) if fields[n].distinct >= _COUNTED_MIN_KEYS]
        if not keys and self.found.size >= _COUNTED_MIN_ROWS and (many := list(filter(self._is_exact, many))):
            keys = {"context": max(many, key=lambda name: fields[name].auc)}
        return {e: key for e, key in keys.items() if not any(f"{e}_{m}" in self.rows for m in COUNT_MEASURES)}


def _margin(size: int, clicks: pl.Series) -> float:
    (least, most), rate = _MARGINS, float(clicks.sum() / max(clicks.count(), 1))
    holdout = size * (0.2 if size < _SMALL_ROWS else 0.1)
    noise = _NOISE / math.sqrt(max(holdout * min(rate, 1 - rate), 1))
    return least if size >= sample.COUNTED_ROWS else round(min(math.ceil(noise / least) * least, most), 3)
