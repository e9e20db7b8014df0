"""Gathers the traffic from before the holdout on which a challenger is much worse than the champion."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

import polars as pl

from clickgate.config.schema import TIME, Schema
from clickgate.errors import ClickgateError
from clickgate.features.split import TICK, rows_between
from clickgate.features.store import FeatureStore
from clickgate.gate.earlier_traffic import EarlierTraffic, worse_by
from clickgate.gate.evidence import Contender, Holdout
from clickgate.logs.partitions import Partition
from clickgate.registry import deployments, verdicts, versions
from clickgate.registry.manifest import REFERENCE_FILE
from clickgate.storage.workspace import Workspace

_CHAMPIONS = 3
"""A mistake may have begun before the champion's own holdout, so those of its forerunners are tried too."""
_MOST_ROWS = 20_000
_VERSION = "_holdout_of"


def doubtful_traffic(
    workspace: Workspace,
    features: FeatureStore,
    stored: Sequence[Partition],
    today: Holdout,
    champion: Contender,
    challenger: Contender,
    schema: Schema,
) -> Iterator[EarlierTraffic]:
    """`today` is the holdout with the champion's fields, and `schema` is the challenger's."""
    assert champion.score and challenger.score
    state = deployments.current(workspace).state
    names = dict.fromkeys([champion.name, *reversed(state.previous)][:_CHAMPIONS])
    alike = {
        version.name: version
        for version in (versions.get(workspace, name) for name in names)
        if not version.cleared and set(version.manifest.log_schema.fields) == set(today.schema.fields)
    }
    end: datetime = today.rows.select(pl.min(TIME)).item()
    spans = {
        name: (judged.verdict.first_time, min(judged.verdict.last_time, end - TICK))
        for name in alike
        if (judged := verdicts.latest(workspace, name))
        and judged.verdict.first_time
        and judged.verdict.last_time
        and judged.verdict.first_time < end
    }

    def joined(fields: Schema) -> pl.DataFrame:
        parts = (
            sample_of(rows_between(workspace, stored, fields, *span)).with_columns(
                pl.lit(name).alias(_VERSION)
            )
            for name, span in spans.items()
        )
        return features.join(pl.concat(parts), fields)

    if not spans:
        return
    theirs = joined(today.schema)
    ours = theirs if schema.can_score_rows_of(today.schema) else joined(schema)
    for name in spans:
        rows = Holdout(theirs.filter(pl.col(_VERSION) == name), today.schema)
        if rows.scarcest < workspace.config.gate.min_clicks:
            continue
        scores = challenger.score(ours.filter(pl.col(_VERSION) == name))
        if worse_by(rows, scores, champion.score(rows.rows)):
            model, reference = versions.load_model(workspace, alike[name]), rows.rows
            with suppress(ClickgateError):  # Monitoring reports a damaged sample. The holdout will do here.
                reference = pl.read_parquet(
                    io.BytesIO(versions.read_file(workspace, alike[name], REFERENCE_FILE))
                )
            yield EarlierTraffic(name, rows, scores, model.score, model.unknown_counts, reference.sort(TIME))


def sample_of(rows: pl.DataFrame) -> pl.DataFrame:
    """The same places are drawn from any frame of this height."""
    return rows.filter(pl.int_range(pl.len()).shuffle(0) < _MOST_ROWS)
