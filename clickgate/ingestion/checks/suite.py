"""Runs the Great Expectations suite of a batch. Checks on structure block, and those on distribution warn."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
import great_expectations.expectations as expect
import pandas as pd
from great_expectations.data_context.types import base
from great_expectations.expectations.metadata_types import FailureSeverity

from clickgate.config import Config
from clickgate.ingestion.checks.profiles import (
    CLICK_RATE_FACTOR,
    CLICKS,
    MIN_PROFILE_ROWS,
    Profile,
    has_clicks,
    with_clicks,
)
from clickgate.ingestion.checks.tally import Tally
from clickgate.storage.batches import Check

_NULL_RISE = 0.2
_IN_RANGE = 0.95
_PLAUSIBLE_CLICK_RATE = (0.0001, 0.9)
_IMPROBABLE, _UNUSUAL = 1e-6, 0.01
_CERTAIN = "The file has one plain meaning"
_WARNS = FailureSeverity.WARNING


@dataclass(frozen=True)
class _Rule:
    name: str
    expectation: Any
    found: Callable[[Mapping[str, Any]], str]
    """Puts the expectation's result into words."""


def run(
    tally: Tally, config: Config, before: Profile, together: Callable[[], list[Check]] | None = None
) -> tuple[Check, ...]:
    """Check columns, structure and distribution, and stop after a stage that fails so that the cause shows.

    A part file is too arbitrary a cut to be condemned alone: in doubt, the checks of all `together` count.
    """
    checks = _validate(pd.DataFrame(columns=list(tally.columns)), [*_schema(tally)]) if tally.columns else []
    if all(check.passed for check in checks):
        own = structure(tally, config, before)
        checks += together() if together and is_doubtful(tally, config, own) else own
    if all(check.passed for check in checks) and tally.sample.height:
        checks += _validate(with_clicks(tally.sample).to_pandas(), [*_distribution(tally, config, before)])
    doubts = (Check(name=_CERTAIN, blocks=False, passed=False, found=doubt) for doubt in sorted(tally.doubts))
    return (*checks, *doubts)


def is_doubtful(tally: Tally, config: Config, checks: Iterable[Check]) -> bool:
    is_blocked = any(check.blocks and not check.passed for check in checks)
    return is_blocked or (has_clicks(tally, config) and not tally.clicks)


def structure(tally: Tally, config: Config, before: Profile) -> list[Check]:
    return _validate(tally.outcomes.to_pandas(), [*_structure(tally, config, before)])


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
    if tally.outcomes.is_empty():
        return
    share = config.source.max_bad_share
    allowed = f"at most {share * 100:g}% (source.max_bad_share)"
    example = f", first on {tally.first_fault}" if tally.first_fault else ""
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
    if has_clicks(tally, config) and before.chance_of_no_click(tally.rows) < _IMPROBABLE:
        yield _Rule(
            "The file has clicks",
            expect.ExpectColumnSumToBeBetween(column="label", min_value=1),
            lambda result: f"it has {result['observed_value']:,.0f} in {tally.rows:,} rows",
        )


def _distribution(tally: Tally, config: Config, before: Profile) -> Iterator[_Rule]:
    needs_no_click = before.recent_clicks and before.chance_of_no_click(tally.rows) > _UNUSUAL
    if tally.sample.height < MIN_PROFILE_ROWS:
        before = Profile()
    if has_clicks(tally, config) and (tally.clicks or not needs_no_click):
        low, high = _PLAUSIBLE_CLICK_RATE
        if before.click_rate:
            low, high = before.click_rate / CLICK_RATE_FACTOR, min(before.click_rate * CLICK_RATE_FACTOR, 1)
        yield _Rule(
            f"The click rate is between {low:.2%} and {high:.2%}",
            expect.ExpectColumnMeanToBeBetween(column=CLICKS, min_value=low, max_value=high, severity=_WARNS),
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
