"""Suspects a field that never has a value, and a new field that brings a gain too good to be true."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from clickgate.config.gate import Gate
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.verdict import Check, listed

_ROWS_TO_SHUFFLE = 50_000


def field_checks(
    holdout: Holdout, challenger: Contender, champion: Contender | None, settings: Gate, seed: int
) -> list[Check]:
    checks = [_empty_fields(holdout, champion)]
    if champion:
        checks.append(_gain_from_new_fields(holdout, challenger, champion, settings, seed))
    return [check for check in checks if check]


def _empty_fields(holdout: Holdout, champion: Contender | None) -> Check | None:
    """Hold a challenger that has a field without any stored value.

    Fields that the champion has too were accepted with it, and a first model may precede its side tables.
    """
    if not holdout.never_stored:
        return None
    accepted = champion.fields if champion else holdout.undelivered
    if new := [name for name in holdout.never_stored if name not in accepted]:
        detail = (
            f"No stored row has {listed(new)}, so the model learned nothing from it. "
            "Correct the name in clickgate.yaml, or ingest the rows or the side table that hold it."
        )
        return Check.holding("empty_fields", detail, new)
    detail = f"No stored row has {listed(holdout.never_stored)} yet, so the model does without."
    return Check.of("empty_fields", "pass", detail)


def _gain_from_new_fields(
    holdout: Holdout, challenger: Contender, champion: Contender, settings: Gate, seed: int
) -> Check | None:
    """Hold a large gain that rests on a new field, which may be an outcome such as the play time."""
    new = [name for name in challenger.fields if name not in champion.fields]
    if not new or challenger.scores is None or champion.scores is None:
        return None
    ours, theirs = (holdout.quality(np.asarray(one.scores, np.float64)) for one in (challenger, champion))
    gain = ours.value - theirs.value
    found = f"It gains {gain:+.4f} in {holdout.task.metric} over {champion.name}"
    if gain <= settings.max_gain:
        detail = f"{found} with {listed(new)}; more than {settings.max_gain:g} would be too good to be true."
        return Check.of("new_fields", "pass", detail)

    sample = Holdout(holdout.rows.sample(min(holdout.rows.height, _ROWS_TO_SHUFFLE), seed=0), holdout.schema)
    intact = _quality_with_shuffled(sample, challenger, [], seed)
    together = intact - _quality_with_shuffled(sample, challenger, new, seed)
    if together < gain / 2:
        detail = f"{found}, but shuffling {listed(new)} costs only {together:.4f} of that."
        return Check.of("new_fields", "pass", detail)
    # Two fields that tell the same story hide each other, so each is tried as the only new one left intact.
    floor = intact - together
    worth = {
        name: _quality_with_shuffled(sample, challenger, [other for other in new if other != name], seed)
        - floor
        for name in new
    }
    suspects = [name for name in new if worth[name] >= max(worth.values()) / 4] or new
    detail = (
        f"{found}, which is too good to be true, and the gain rests on the new {listed(suspects)}. "
        "If its value is known only after the impression, take it out of clickgate.yaml."
    )
    return Check.holding("new_fields", detail, suspects)


def _quality_with_shuffled(holdout: Holdout, model: Contender, names: Sequence[str], seed: int) -> float:
    assert model.score is not None
    order = pl.Series(np.random.default_rng(seed % 2**64).permutation(holdout.rows.height))
    rows = holdout.rows.with_columns(holdout.rows.get_column(name).gather(order) for name in names)
    return holdout.quality(model.score(rows)).value
