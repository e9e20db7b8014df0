"""The Great Expectations suite of a batch. Checks on structure block; checks on distribution warn."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import great_expectations.expectations as expect
import pandas as pd
import polars as pl
from great_expectations.data_context.types import base
from great_expectations.expectations.metadata_types import FailureSeverity

from clickgate.config import Config
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.config.values import Frozen
from clickgate.logs.aggregates import SHOWN
from clickgate.logs.batches import Check
from clickgate.logs.tally import Tally
from clickgate.tasks import task_of

MIN_PROFILE_ROWS = 1_000
"""Fewer rows say too little about a distribution to be compared, or compared with."""
_NULL_RISE = 0.2
_IN_RANGE = 0.95
_CLICK_RATE_FACTOR = 2.0
_PLAUSIBLE_CLICK_RATE = (0.0001, 0.9)
_ASSUMED_CLICK_RATE = 0.001
"""Until a click has been stored."""
_RECENT_CLICKS = 200
_IMPROBABLE, _UNUSUAL = 1e-6, 0.01
_CERTAIN = "The file has one plain meaning"
_WARNS = FailureSeverity.WARNING
_CLICKS = "\x1fclicks"


class Profile(Frozen):
    """The batch that the next one of its kind is compared with."""

    format: int = 1
    present: dict[str, float] = {}
    ranges: dict[str, tuple[float, float]] = {}
    click_rate: float | None = None
    recent_rows: float = 0
    recent_clicks: float = 0
    """Of the latest batches, however small."""

    def chance_of_no_click(self, rows: int) -> float:
        """Allows for a rate that has halved, and for how few clicks it was measured on (gamma-Poisson)."""
        rows_at_full_rate = rows / _CLICK_RATE_FACTOR
        if not self.recent_clicks:
            return math.exp(-rows_at_full_rate * (self.click_rate or _ASSUMED_CLICK_RATE))
        return float((1 + rows_at_full_rate / self.recent_rows) ** -self.recent_clicks)


@dataclass(frozen=True)
class _Rule:
    name: str
    expectation: Any
    found: Callable[[Mapping[str, Any]], str]
    """Puts the expectation's result into words."""


def run(
    tally: Tally, config: Config, before: Profile, together: Callable[[], list[Check]] | None = None
) -> tuple[Check, ...]:
    """Each stage presumes the one before it, so a blocked batch shows its cause and not the consequences.

    A part file is too arbitrary a cut to be condemned alone: in doubt, the checks of all `together` count.
    """
    checks = _validate(pd.DataFrame(columns=list(tally.columns)), [*_schema(tally)]) if tally.columns else []
    if all(check.passed for check in checks):
        own = structure(tally, config, before)
        is_doubtful = not all(check.passed for check in own) or (
            _has_clicks(tally, config) and not tally.clicks
        )
        checks += together() if together and is_doubtful else own
    if all(check.passed for check in checks) and tally.sample.height:
        checks += _validate(_with_clicks(tally.sample).to_pandas(), [*_distribution(tally, config, before)])
    doubts = (Check(name=_CERTAIN, blocks=False, passed=False, found=doubt) for doubt in sorted(tally.doubts))
    return (*checks, *doubts)


def structure(tally: Tally, config: Config, before: Profile) -> list[Check]:
    return _validate(tally.outcomes.to_pandas(), [*_structure(tally, config, before)])


def profile(tally: Tally, config: Config, before: Profile) -> Profile:
    sample, recent = _with_clicks(tally.sample), {}
    if _has_clicks(tally, config):
        kept = _RECENT_CLICKS / max(before.recent_clicks, _RECENT_CLICKS)
        recent = {
            "recent_rows": kept * before.recent_rows + tally.rows,
            "recent_clicks": kept * before.recent_clicks + tally.clicks,
        }
    if sample.height < MIN_PROFILE_ROWS:
        return before.model_copy(update=recent)
    fields = tally.roles.fields
    bounds = {name: (sample[name].min(), sample[name].max()) for name, kind in fields if kind == "numeric"}
    return Profile.model_validate(
        {
            "present": {name: sample[name].count() / sample.height for name, _ in fields},
            "ranges": {name: pair for name, pair in bounds.items() if pair[0] is not None},
            "click_rate": sample[_CLICKS].mean() if _has_clicks(tally, config) else None,
            **recent,
        }
    )


def _has_clicks(tally: Tally, config: Config) -> bool:
    """Whether it is a log of impressions with binary labels."""
    return bool(tally.roles.label and tally.roles.fields) and task_of(config.log_schema).predicts_clicks


def _with_clicks(sample: pl.DataFrame) -> pl.DataFrame:
    """Adds a column whose mean is the weighted click rate."""
    if LABEL not in sample.columns or sample.is_empty():
        return sample
    weight = pl.col(WEIGHT).cast(pl.Float64)
    impressions = weight * pl.col(SHOWN) if SHOWN in sample.columns else weight
    return sample.with_columns((pl.col(LABEL) * weight / impressions.mean()).fill_nan(0).alias(_CLICKS))


def _schema(tally: Tally) -> Iterator[_Rule]:
    def found(result: Mapping[str, Any]) -> str:
        absent = result.get("details", {}).get("mismatched", {}).get("missing")
        if not absent:
            return f"all {len(tally.roles.names)} are there"
        return f"it lacks {_listed(absent)}; it has {_listed(list(tally.columns))}"

    expectation = expect.ExpectTableColumnsToMatchSet(column_set=tally.roles.names, exact_match=False)
    yield _Rule("The file has the configured columns", expectation, found)


def _structure(tally: Tally, config: Config, before: Profile) -> Iterator[_Rule]:
    yield _Rule(
        "The file has rows",
        expect.ExpectTableRowCountToBeBetween(min_value=1),
        lambda result: f"it has {result['observed_value']:,}" if tally.rows else "it is empty",
    )
    if not tally.rows:
        return
    share = config.source.max_bad_share
    allowed = f"at most {share * 100:g}% (source.max_bad_share)"
    example = "".join(f", first on line {line:,}: {why}" for line, why, _ in tally.bad_rows.head(1).rows())
    yield _Rule(
        f"Bad rows are {allowed}",
        expect.ExpectColumnValuesToBeInSet(column="good", value_set=[True], mostly=round(1 - share, 12)),
        lambda result: f"{result['unexpected_count']:,} of {tally.rows:,} are bad{example}",
    )
    if tally.roles.label is not None:
        yield _Rule(
            f"Rows without a valid label are {allowed}",
            expect.ExpectColumnValuesToNotBeNull(column="label", mostly=round(1 - share, 12)),
            lambda result: f"{result['unexpected_count']:,} of {tally.rows:,} have none",
        )
    if _has_clicks(tally, config) and before.chance_of_no_click(tally.rows) < _IMPROBABLE:
        yield _Rule(
            "The file has clicks",
            expect.ExpectColumnSumToBeBetween(column="label", min_value=1),
            lambda result: f"it has {result['observed_value']:,.0f} in {tally.rows:,} rows",
        )


def _distribution(tally: Tally, config: Config, before: Profile) -> Iterator[_Rule]:
    needs_no_click = before.recent_clicks and before.chance_of_no_click(tally.rows) > _UNUSUAL
    if tally.sample.height < MIN_PROFILE_ROWS:
        before = Profile()
    if _has_clicks(tally, config) and (tally.clicks or not needs_no_click):
        low, high = _PLAUSIBLE_CLICK_RATE
        if before.click_rate:
            low, high = before.click_rate / _CLICK_RATE_FACTOR, min(before.click_rate * _CLICK_RATE_FACTOR, 1)
        yield _Rule(
            f"The click rate is between {low:.2%} and {high:.2%}",
            expect.ExpectColumnMeanToBeBetween(
                column=_CLICKS, min_value=low, max_value=high, severity=_WARNS
            ),
            lambda result: f"it is {result['observed_value']:.2%}",
        )
    for name, _ in tally.roles.fields:
        least = max(before.present.get(name, 0) - _NULL_RISE, 0)
        yield _Rule(
            f"{name} is filled in more than {least:.0%} of rows",
            expect.ExpectColumnProportionOfNonNullValuesToBeBetween(
                column=name, min_value=least, strict_min=True, severity=_WARNS
            ),
            lambda result: f"it is in {result['observed_value']:.1%}",
        )
        if name in before.ranges:
            low, high = before.ranges[name]
            yield _Rule(
                f"{_IN_RANGE:.0%} of {name} lie between {low:g} and {high:g}, as before",
                expect.ExpectColumnValuesToBeBetween(
                    column=name, min_value=low, max_value=high, mostly=_IN_RANGE, severity=_WARNS
                ),
                lambda result: f"{result['unexpected_percent'] or 0:.1f}% lie outside",
            )


def _validate(frame: pd.DataFrame, rules: list[_Rule]) -> list[Check]:
    if not rules:
        return []
    settings = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(mode="ephemeral", project_config=settings)
    asset = context.data_sources.add_pandas("logs").add_dataframe_asset("batch")
    batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
    for place, rule in enumerate(rules):
        rule.expectation.meta = {"place": place}
    suite = gx.ExpectationSuite("batch", [rule.expectation for rule in rules])
    with warnings.catch_warnings(action="ignore"):
        results = batch.validate(suite, result_format="BASIC").results
    by_place = {result.expectation_config.meta["place"]: result for result in results}  # type: ignore[union-attr]
    return [
        Check(
            name=rule.name,
            blocks=rule.expectation.severity != _WARNS,
            passed=bool(by_place[place].success),
            found=rule.found(by_place[place].result)
            if by_place[place].result
            else "it could not be measured",
        )
        for place, rule in enumerate(rules)
    ]


def _listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:40] for name in names[:most]) + more
