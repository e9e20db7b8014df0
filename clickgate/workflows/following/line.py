"""One champion's line of updates: screens new rows, learns them, judges the result and serves it.

A slice is learned only if it and both its neighbours are sound, so the edge of a fault is left out too. The
later neighbour is then the thin slice on which the new file is checked.
"""

import logging
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, TIME, Schema
from clickgate.errors import ClickgateError, NothingToDoError
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.updates import checks, screening
from clickgate.evaluation.updates.evidence import Evidence, Rival
from clickgate.evaluation.updates.screening import Screen, Usual
from clickgate.features.selection import are_picked, fields_to_pick_by
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import Span
from clickgate.ingestion.erasure import erasures
from clickgate.labels.fresh import FreshTraffic, Unstored
from clickgate.objectives.metrics import Floats
from clickgate.registry import deployments, marks, updates, verdicts, versions
from clickgate.registry.versions import Version
from clickgate.scoring.model import CompiledModel, load
from clickgate.scoring.timing import microseconds_per_row
from clickgate.storage.stores import Storage
from clickgate.training import updating
from clickgate.training.ftrl import learner as online

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = (250_000, 1_000_000, 4_000_000, 16_000_000)
"""More rows are read only while too few of them were shown, or picked, to make a slice."""
_ASSUMED_RATE, _TIMED_ROWS = 0.05, 512


@dataclass(frozen=True)
class _Model:
    compiled: CompiledModel
    seen_through: datetime
    rows: int = 0
    """How many rows it has learned beyond the version's own."""
    content: bytes = b""


class UpdateLine:
    """`note` says in a sentence how it stands. Making one raises `NothingToDoError` if there can be none."""

    _candidate: _Model
    _learner: updating.Learner

    def __init__(self, storage: Storage, config: Config, features: FeatureStore, champion: Version) -> None:
        self._storage, self._config, self._features, self._version = storage, config, features, champion
        self._schema, self._identity = champion.manifest.log_schema, identity(storage, config, champion.name)
        _require_learnable(storage, champion)
        self._record, self._erasures = (
            updates.line_of(storage.ledger, champion.name),
            erasures.count(storage.ledger),
        )
        self._promoted = self._served = self._loaded(champion)
        anchor = deployments.anchor(storage.ledger, config.gate)
        self._anchor = (
            self._loaded(versions.get(storage.ledger, anchor))
            if anchor not in (None, champion.name)
            else None
        )
        self._screen, self._evidence = Screen(_usual_for(storage, champion)), Evidence()
        self._pending: list[pl.DataFrame] = []
        """The sound slice that waits for its later neighbour, if there is one."""
        self._has_passed = False
        self._start_from_what_is_served()
        if self._served is not self._promoted and self._record.served:
            self._evidence = Evidence.model_validate(self._record.served.judging["evidence"])
            self._screen = Screen(Usual.model_validate(self._record.served.judging["usual"]))
        self._read_through = self._candidate.seen_through
        self.note = "It waits for new rows."

    def fits(self, config: Config, champion: str | None) -> bool:
        """False once the line has to be made anew."""
        revision = updates.line_of(self._storage.ledger, self._version.name).revision
        return (identity(self._storage, config, champion), revision) == (
            self._identity,
            self._record.revision,
        )

    def advance(self, unstored: Unstored) -> bool:
        """Deal with the next whole slices, and serve what has passed. Returns whether there were any."""
        cut = self._next_slices(unstored)
        if cut:
            span = Span(self._read_through, cut[-1][TIME][-1])
            rows = self._joined(pl.concat(cut), self._schema)
            anchor_scores = self._anchor_scores(rows, span, unstored)
            self._take(rows.with_columns(_anchor=pl.lit(anchor_scores)), [len(one) for one in cut])
            self._read_through = span.last
        if self._has_passed:
            self._serve()
        return bool(cut)

    def _next_slices(self, unstored: Unstored) -> list[pl.DataFrame]:
        """Of a backlog the first half, so that the evidence is in by the time that it has been learned."""
        traffic, after = FreshTraffic(self._storage, self._config, self._schema, unstored), self._read_through
        fields = [*dict.fromkeys((*self._schema.log_fields, *fields_to_pick_by(self._config)))]
        for most in _ROWS_AT_ONCE:
            rows = traffic.labelled(after, until := traffic.time_of_row(after, most), fields)
            picked = rows.filter(are_picked(self._config, rows)) if rows.height else rows
            if (
                cut := [*screening.slices(picked, after, self._screen.usual, self._config.gate)]
            ) or not until:
                break
        return cut if until else cut[: max(len(cut) // 2, 2)]

    def _take(self, rows: pl.DataFrame, sizes: list[int]) -> None:
        settings, learnable, newest = self._config.gate, list[pl.DataFrame](), None
        for place, size in enumerate(sizes):
            newest, rows, was_sound = Holdout(rows[:size], self._schema), rows[size:], not self._screen.fault
            self._screen = self._screen.after(newest, self._candidate.compiled.outputs(newest.rows), settings)
            if fault := self._screen.fault:
                self._pending = []
                self._say(f"It leaves out the rows since {self._screen.odd_since:%F %T} UTC: {fault}.")
                continue
            if self._screen.is_new_normal:
                self._evidence = Evidence()
            learnable += self._pending
            self._pending = [newest.rows.rechunk()] if was_sound else []
            if place < len(sizes) - 1 and self._candidate is not self._promoted:
                self._weigh(newest)
        if learnable:
            self._learn(pl.concat(learnable).drop("_anchor"))
        if newest and not self._screen.fault and self._candidate is not self._served:
            self._judge(newest)

    def _learn(self, rows: pl.DataFrame) -> None:
        self._has_passed, content = False, self._learner.learn(rows)
        self._candidate = _Model(load(content), rows[TIME][-1], self._candidate.rows + rows.height, content)

    def _weigh(self, newest: Holdout) -> tuple[Floats, Floats]:
        """Add the slice to the evidence. Returns the scores of the candidate and of what is served."""
        own, promoted, served = (
            one.compiled.score(newest.rows) for one in (self._candidate, self._promoted, self._served)
        )
        rivals: dict[Rival, Floats] = {"champion": promoted, "served": served}
        if self._anchor and self._anchor.seen_through < newest.rows[TIME][0]:
            rivals["anchor"] = newest.rows["_anchor"].to_numpy()
        if gains := checks.gains(newest, own, rivals, self._config.gate):
            self._evidence = self._evidence.after(newest.rows.height, gains)
        return own, served

    def _judge(self, newest: Holdout) -> None:
        settings, (own, served), compiled = self._config.gate, self._weigh(newest), self._candidate.compiled
        speed = microseconds_per_row(compiled, newest.rows.head(_TIMED_ROWS))
        found = checks.checks_of_the_file(
            newest,
            Contender("the update", own, self._candidate.seen_through, compiled.weight_bytes, speed),
            Contender(self._version.name, served, self._served.seen_through),
            settings,
        )
        doubts = [
            *(one.detail for one in found if one.outcome != "pass"),
            *self._evidence.doubts(settings.margin),
        ]
        self._has_passed = not doubts
        if loss := next(self._evidence.losses(settings.margin), None):
            self._say(f"It has dropped its latest updates, and goes on from what is served. {loss}")
            self._evidence, self._has_passed = Evidence(), False
            self._start_from_what_is_served()
        elif doubts:
            self.note = f"Its latest update is not served. {doubts[0]}"

    def _serve(self) -> None:
        seen, candidate, before = (
            deployments.current(self._storage.ledger),
            self._candidate,
            self._record.served,
        )
        if reason := _why_not_now(self._config, seen.state):
            self._say(f"An update has passed, {reason}")
        elif seen.state.champion == self._version.name and not (
            before and before.seen_through >= candidate.seen_through
        ):
            update = updates.Update(
                number=before.number + 1 if before else 1,
                created=self._storage.now(),
                seen_through=candidate.seen_through,
                rows=candidate.rows,
                erasures=self._erasures,
                judging={"evidence": self._evidence.model_dump(), "usual": self._screen.usual.model_dump()},
            )
            files = candidate.content, self._learner.state()
            self._record = updates.serve(
                self._storage, self._version, self._record, seen.number, update, *files
            )
            self._served, self._has_passed, self.note = candidate, False, "Its latest update is served."
            logger.info(
                f"Serving update {update.number:,} of {self._version.name}, "
                f"which has learned up to {update.seen_through:%F %T} UTC"
            )

    def _start_from_what_is_served(self) -> None:
        """An update that may have learned erased rows is not built on, and neither is a damaged one."""
        storage, manifest, update = self._storage, self._version.manifest, self._record.served
        self._candidate = self._served = self._promoted
        if update and update.erasures == self._erasures:
            try:
                served = updates.applied(self._version, update)
                state = versions.read_file(storage.files, served, updates.STATE_FILE)
                self._candidate = self._served = self._loaded(served, update.rows)
                self._learner = updating.restored(manifest, state, self._config)
                return
            except ClickgateError as error:
                logger.warning(f"Warning: {error} Its updates start again.")
        if (name := updating.state_file(manifest)) in manifest.checksums:
            state = versions.read_file(storage.files, self._version, name)
            self._learner = updating.restored(manifest, state, self._config)
        else:  # A snapshot keeps no state, since the learner that it was taken from has gone on.
            machine, through = online.up_to_date(storage, self._config, self._features)
            self._learner = updating.FtrlLearner(machine)
            self._candidate = self._served = self._promoted = _Model(
                self._promoted.compiled, max(through, manifest.seen_through)
            )
            self._read_through, self._pending = self._promoted.seen_through, []

    def _anchor_scores(self, rows: pl.DataFrame, span: Span, unstored: Unstored) -> Floats | None:
        if self._anchor is None:
            return None
        if not (schema := self._anchor.compiled.schema).can_score_rows_of(self._schema):
            own = FreshTraffic(self._storage, self._config, schema, unstored).labelled(
                *span, schema.log_fields
            )
            rows = self._joined(
                rows[ID, TIME].join(own.drop(TIME), on=ID, how="left", maintain_order="left"), schema
            )
        return self._anchor.compiled.score(rows)

    def _joined(self, rows: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        return self._features.join(rows, schema) if schema.store_fields or schema.derived else rows

    def _loaded(self, version: Version, rows: int = 0) -> _Model:
        return _Model(versions.load_model(self._storage.files, version), version.manifest.seen_through, rows)

    def _say(self, note: str) -> None:
        if note != self.note:
            logger.info(f"The line of updates of {self._version.name}: {note}")
        self.note = note


def identity(storage: Storage, config: Config, champion: str | None) -> tuple[object, ...]:
    """All that a line depends on besides its own record. A change of any has it made anew."""
    ledger = storage.ledger
    return config, champion, erasures.count(ledger), erasures.count(ledger, finished=True)


def _why_not_now(config: Config, state: deployments.State) -> str | None:
    if state.frozen:
        return "but automatic promotion is paused."
    if config.promotion.approval == "manual" and not state.updates_approved:
        return "and waits for a person to run `clickgate approve-updates`."
    return None


def _require_learnable(storage: Storage, champion: Version) -> None:
    schema = champion.manifest.log_schema
    if schema.columns.time is None:
        raise NothingToDoError(
            f"{champion.name} gets no updates: without columns.time, no row is known to be new."
        )
    if schema.objectives:
        raise NothingToDoError(
            f"{champion.name} gets no updates: its further objectives cannot be judged within minutes."
        )
    if reason := marks.reason_not_to_start_from(storage.ledger, champion):
        raise NothingToDoError(f"{reason}, so it gets no more updates. Train and promote a new version.")


def _usual_for(storage: Storage, champion: Version) -> Usual:
    """How the champion's own holdout was."""
    judged = verdicts.latest(storage.ledger, champion.name)
    found = judged.verdict.measures.get("challenger") if judged else None
    if found and found.clicks is None:
        return Usual(evidence_rate=0.5)
    if not (found and found.auc and found.clicks):
        return Usual(evidence_rate=_ASSUMED_RATE)
    return Usual(
        evidence_rate=min(found.clicks, found.rows - found.clicks) / found.rows, lift=found.auc - 0.5
    )
