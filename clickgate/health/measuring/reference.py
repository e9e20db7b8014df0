"""The sample of training data stored with a version, which its traffic is compared with."""

import functools
import io
import math
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE, TIME, WEIGHT, Schema
from clickgate.health.measuring.position import PositionScorer
from clickgate.health.readings import MIN_CLICKS
from clickgate.objectives.buckets import Grouping, groupings
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.intervals import Estimate, auc_influence, entropy_influence
from clickgate.objectives.metrics import Floats, Measures
from clickgate.registry import deployments, verdicts, versions
from clickgate.scoring.model import CompiledModel
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import ANONYMOUS, IN_VALIDATION, REFERENCE_FILE, Anonymous
from clickgate.storage.stores import Storage

_RELIANCE_ROWS = 2_000


@dataclass(frozen=True)
class Reference:
    version: str
    model: CompiledModel
    sample: pl.DataFrame
    window: timedelta
    gated: Measures | None
    """What the gate measured on its holdout."""
    position: PositionScorer | None
    """It is None for a version without `columns.position`."""
    anonymous: Anonymous | None = None
    """Set once the sample's ids have been taken out. The model then scores its rows otherwise than it did."""
    gated_further: dict[str, Measures] = field(default_factory=dict)

    @classmethod
    def load(cls, storage: Storage, config: Config, name: str) -> "Reference":
        version = versions.get(storage.ledger, name)
        content = versions.read_file(storage.files, version, REFERENCE_FILE)
        sample = pl.read_parquet(io.BytesIO(content)).sort(TIME, maintain_order=True)
        note = pl.read_parquet_metadata(io.BytesIO(content)).get(ANONYMOUS)
        anonymous = Anonymous.model_validate_json(note) if note else None
        judged = _verdict_at_promotion(storage.ledger, version.name)
        gated = judged.verdict.measures.get("challenger") if judged else None
        model, window = versions.load_model(storage.files, version), config.monitoring.window
        position = None
        if column := model.schema.columns.position:
            position = PositionScorer(model, config.serving.position, undo_down_sampling(sample)[column])
        results = judged.verdict.objectives if judged else {}
        further = {
            name: one.measures["challenger"] for name, one in results.items() if "challenger" in one.measures
        }
        return cls(version.name, model, sample, window, gated, position, anonymous, further)

    @cached_property
    def further(self) -> list["Reference"]:
        """The same reference for each further objective. Their models score that objective."""
        found = []
        for objective in self.model.objectives.further:
            model = self.model.for_objective(objective.name)
            sample = self.sample.with_columns(pl.Series(SCORE, model.score(self.sample)))
            position = self.position and replace(self.position, model=model)
            found.append(
                replace(
                    self,
                    model=model,
                    sample=sample,
                    gated=self.gated_further.get(objective.name),
                    position=position,
                )
            )
        return found

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Training and validation rows, with down-sampling undone, scored as the service would."""
        rows = undo_down_sampling(self.sample)
        if not self.position:
            return rows
        # Only the position's effect is taken from the model, so that anonymous rows keep their scores.
        served, shown, stored = self.position.as_served(rows), self.model.score(rows), rows[SCORE].to_numpy()
        predicts_clicks = self.model.objectives.main.task.predicts_clicks
        moved = stored * served / shown if predicts_clicks else stored + served - shown
        return rows.with_columns(pl.Series(SCORE, moved))

    @cached_property
    def unseen(self) -> pl.DataFrame:
        """The validation rows. Only they show how scores and unknown values look on rows not trained on."""
        return _validation(self.rows)

    @cached_property
    def groupings(self) -> tuple[Grouping, Grouping]:
        """The rows grouped by stretch of time, and grouped by time of day."""
        return groupings(self.rows[TIME], self.window)

    @cached_property
    def unknown_counts(self) -> dict[str, float]:
        if self.anonymous:
            shares = self.anonymous.unknown_shares
            return {name: share * self.unseen.height for name, share in shares.items()}
        return self.model.unknown_counts(self.unseen)

    @cached_property
    def reliance(self) -> dict[str, float]:
        """Each field's share of how far scores move when one field is shuffled."""
        if self.anonymous:
            return self.anonymous.reliance
        rows = self.unseen.sample(min(self.unseen.height, _RELIANCE_ROWS), seed=0)
        scores = self.model.score(rows)
        moves = {
            name: float(np.abs(self.model.score(rows.with_columns(rows[name].shuffle(0))) - scores).mean())
            for name, _ in self.schema.fields
        }
        total = sum(moves.values()) or 1
        return {name: move / total for name, move in moves.items()}

    def scores_as_shown(self, rows: pl.DataFrame) -> Floats:
        return self.position.as_shown(rows) if self.position else self.model.score(rows)

    def quality_to_expect(self, rows: pl.DataFrame) -> dict[str, Estimate]:
        """The AUC and normalised entropy to hold `rows` to, less what their unknown positions must cost."""
        if not (self.position and (share := self.position.share_unknown(rows))):
            return self._quality
        validation = _validation(self.sample)
        scores = self.position.as_shown(self.position.forgotten(validation, share))
        known, unknown = self._measure(self.model.score(validation)), self._measure(scores)
        return {
            name: Estimate(was.value + unknown[name].value - known[name].value, was.error)
            for name, was in self._quality.items()
        }

    @cached_property
    def _quality(self) -> dict[str, Estimate]:
        """The figures that the gate measured or, failing those, the figures of the validation rows."""
        scores = _validation(self.sample)[SCORE].to_numpy()
        found, rows = self._measure(scores), np.count_nonzero(self._validation_rows.weights)
        for name, estimate in found.items():
            if self.gated and (value := getattr(self.gated, name)) is not None:
                found[name] = Estimate(value, estimate.error * math.sqrt(rows / self.gated.rows))
        return found

    @cached_property
    def _validation_rows(self) -> LabelledRows:
        return LabelledRows(_validation(self.sample), self.schema).of(self.model.objective)

    def _measure(self, scores: Floats) -> dict[str, Estimate]:
        """The AUC and normalised entropy of these scores of the validation rows."""
        rows = self._validation_rows
        if not rows.task.predicts_clicks or rows.scarcest < (MIN_CLICKS if rows.further else 1):
            return {}
        return {
            name: influence(rows.labels, scores.astype(np.float64), rows.weights).estimate(rows.users)
            for name, influence in (("auc", auc_influence), ("normalised_entropy", entropy_influence))
        }


class References:
    """Loads each version's reference when it is first needed."""

    def __init__(self, storage: Storage, config: Config) -> None:
        self.of = functools.lru_cache(maxsize=4)(functools.partial(Reference.load, storage, config))


def undo_down_sampling(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep each row with a chance in proportion to its weight, which restores the served mix."""
    if WEIGHT not in rows.columns or rows.is_empty():
        return rows
    weights = rows[WEIGHT].to_numpy()
    return rows.filter(np.random.default_rng(0).random(rows.height) * np.quantile(weights, 0.9) <= weights)


def _verdict_at_promotion(ledger: Ledger, name: str) -> verdicts.StoredVerdict | None:
    """The verdict on which a version first became champion. A later one must not lower its baseline."""
    promoted = next((one.created for one in deployments.history(ledger) if one.state.champion == name), None)
    judged = verdicts.recent(ledger, version=name)
    then = [one for one in judged if promoted is None or one.created <= promoted] or judged[-1:]
    return min(then, key=lambda one: one.outcome != "pass", default=None)


def _validation(rows: pl.DataFrame) -> pl.DataFrame:
    marked = rows.filter(IN_VALIDATION) if IN_VALIDATION in rows.columns else rows.clear()
    return marked if marked.height else rows.tail(max(rows.height // 10, 1))
