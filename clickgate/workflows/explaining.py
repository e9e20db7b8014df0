"""Explains which fields a version's scores rest on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from clickgate.errors import InputError
from clickgate.evaluation.explaining import contributions, weighing
from clickgate.evaluation.importance import Shuffling
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.reading import RowsToScore, read_for_scoring
from clickgate.registry import deployments, rivals, versions
from clickgate.scoring.batch import at_position
from clickgate.scoring.model import CompiledModel
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

_PAIRED_FIELDS, _LISTED_PAIRS = 20, 20


@dataclass(frozen=True)
class Explanation:
    """The importance of a version's fields and pairs of fields, and what made up some rows' scores."""

    version: str
    measure: str
    """The measure that importance is a loss in, such as AUC."""
    about: str
    """A phrase that says on which rows importance was measured."""
    fields: pl.DataFrame
    """A table of `field`, `importance` with its `low` and `high`, and `could_go`, sorted by importance."""
    pairs: pl.DataFrame
    """A table of `field`, `other` and `strength`. The strongest is first."""
    rows: pl.DataFrame | None
    """For a file: each row's `score`, `logit`, `base`, and the `contributions` that lead from it."""
    objectives: dict[str, dict[str, float]]
    """With several objectives, each field's importance to each."""
    warnings: tuple[str, ...] = ()
    """Doubts about the file, and about the features that were joined."""


@workflow
def explain(
    workspace: Workspace,
    file: str | Path | None = None,
    *,
    version: str | None = None,
    objective: str | None = None,
) -> Explanation:
    """Each field's importance and the strongest pairs; with a `file`, also why each row got its score.

    All of that is about the `objective` named, or the main one.

    >>> "ad_id" in clickgate.explain("ads").fields["field"]
    True
    """
    storage, config = workspace.storage, workspace.config
    chosen, warnings = deployments.version_or_champion(storage.ledger, version), list[str]()
    features = FeastStore(storage, config, warn=warnings.append)
    model, rows, about = weighing.unseen_rows(
        storage, config, features, rivals.candidate(storage, chosen.name)
    )
    model = model.for_objective(objective)
    shufflings = {
        one.name: Shuffling(own, model.for_objective(one.name).score, weighing.MOST_ROWS)
        for one in model.objectives
        if (own := rows.of(one)).scarcest
    }
    if model.objective.name not in shufflings:
        raise InputError(
            f"The {about} have no events of {objective}, so nothing can be measured. Ingest later rows."
        )
    shuffling, importances = (
        shufflings[model.objective.name],
        {name: one.importance() for name, one in shufflings.items()},
    )
    importance = importances[model.objective.name]
    # A field could go only if every objective can do without it.
    spare = set(importance).intersection(
        *(
            weighing.dispensable(one, importances[name], config.gate.margin)
            for name, one in shufflings.items()
        )
    )
    fields = [(name, d.value, d.low, d.high, name in spare) for name, d in importance.items()]
    pairs = contributions.pair_strengths(model, rows.rows, list(importance)[:_PAIRED_FIELDS])
    strongest = [(*names, strength) for names, strength in pairs.items() if strength > 1e-5][:_LISTED_PAIRS]
    by_row = None
    if file is not None:
        served = versions.load_model(storage.files, chosen).for_objective(objective)
        read = read_for_scoring(file, config, served.schema)
        by_row = _by_row(served, read, features, config.serving.position, typical=rows.rows)
        warnings += read.warnings
    return Explanation(
        version=chosen.name,
        measure=model.task.metric,
        about=f"{shuffling.rows.rows.height:,} {about}",
        fields=pl.DataFrame(fields, ["field", "importance", "low", "high", "could_go"], orient="row"),
        pairs=pl.DataFrame(strongest, {"field": str, "other": str, "strength": float}, orient="row"),
        rows=by_row,
        objectives={
            name: {field: loss.value for field, loss in own.items()}
            for name, own in importances.items()
            if model.objectives.further
        },
        warnings=tuple(warnings),
    )


def _by_row(
    model: CompiledModel, read: RowsToScore, features: FeastStore, position: int | str, typical: pl.DataFrame
) -> pl.DataFrame:
    schema = model.schema
    names = [field.name for field in schema.fields]
    joined = (features.join(at_position(frame, schema, position), schema)[names] for frame in read)
    rows = pl.concat([typical[names].clear(), *joined])
    base, parts = contributions.contributions(model, rows, at_position(typical, schema, position))
    logits = model.outputs(rows)
    return pl.DataFrame(
        {
            "score": model.task.scores(logits),
            "logit": logits,
            "base": np.full(rows.height, base),
            "contributions": pl.DataFrame(parts, names, orient="row").to_struct(),
        }
    )
