"""Says how the join of impressions and clicks stands, for `ingest`, `status` and `doctor`."""

from collections import Counter
from datetime import datetime, timedelta
from typing import Any, Self

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.ingestion.stored.two_streams import has_two_streams
from clickgate.labels import changes, scope, state
from clickgate.labels.scope import Scope
from clickgate.storage.stores import Storage

_ONE_GAP = timedelta(minutes=5)
_NAMED_GAPS = 3
_LONGEST_LAG = timedelta(days=2)
"""Impressions that run further ahead of the clicks than this show that those have stopped coming."""


class Streams(Frozen):
    """The join's totals. An impression is labelled, waiting or a duplicate, and a click is of four kinds."""

    impressions: int
    labelled: int
    waiting: int
    duplicates: int
    """Impressions that the log already held, from a labelled file or from served traffic."""
    waiting_in_gaps: int
    """Those of `waiting` whose wait has passed, but around which clicks are missing."""
    gaps: tuple[tuple[datetime, datetime], ...]
    """The spans in which those impressions were shown."""
    waiting_until: datetime | None
    """The time of the newest impression of the files in which some wait."""
    clicks_until: datetime | None
    """The time of the newest click that has been delivered."""
    clicks_in_time: int
    late_clicks: int
    repeated_clicks: int
    orphaned_clicks: int
    """Clicks in files for which no impression has come so far."""
    corrected: int
    """How many stored labels have had to be changed."""
    behind: bool = False
    """Files or `clicks.wait` have changed since the last join."""

    @classmethod
    def of(cls, own: Scope, **more: Any) -> Self:
        joined = state.load(own)
        every = (state.load(one).totals for one in scope.every(own.storage, own.config))
        totals, waiting = joined.totals, joined.waiting.values()
        gaps = scope.widened((rows.gap for rows in waiting if rows.gap), _ONE_GAP)
        return cls(
            impressions=totals.impressions,
            labelled=totals.stored,
            waiting=sum(rows.rows for rows in waiting),
            duplicates=totals.duplicates,
            waiting_in_gaps=sum(rows.in_gaps for rows in waiting),
            gaps=tuple((first + _ONE_GAP, last - _ONE_GAP) for first, last in gaps),
            waiting_until=max((rows.last_time for rows in waiting), default=None),
            clicks_until=joined.clicks_until,
            clicks_in_time=totals.in_time,
            late_clicks=totals.late,
            repeated_clicks=totals.repeated,
            orphaned_clicks=max(totals.clicks - sum(one.matched - one.by_service for one in every), 0),
            corrected=joined.corrected,
            **more,
        )

    @property
    def summary(self) -> str:
        reached = f" (which have come up to {_shown(self.clicks_until)})" if self.clicks_until else ""
        known = f"; {self.duplicates:,} were in the log already" if self.duplicates else ""
        return (
            f"Impressions: {self.labelled:,} labelled; {self.waiting:,} wait for clicks{reached}{known}.\n"
            f"Clicks: {self.clicks_in_time:,} in time; {self.late_clicks:,} late; "
            f"{self.repeated_clicks:,} repeated; {self.orphaned_clicks:,} orphaned."
        )

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that needs a person."""
        found = []
        if self.behind:
            found.append("Files or clicks.wait have changed since the last join. Run `clickgate ingest`.")
        if self.waiting_until and self.clicks_until and self.waiting_until - self.clicks_until > _LONGEST_LAG:
            found.append(
                f"Impressions have come up to {_shown(self.waiting_until)}, but clicks only up to "
                f"{_shown(self.clicks_until)}. Deliver the clicks since then."
            )
        if self.gaps:
            named = [f"from {_shown(first)} to {_shown(last)}" for first, last in self.gaps[:_NAMED_GAPS]]
            more = len(self.gaps) - len(named)
            found.append(
                f"{self.waiting_in_gaps:,} impressions wait because clicks are missing among those shown "
                f"{', '.join(named)}{f' and in {more:,} more stretches' if more else ''}. Deliver those "
                "clicks, or check that their ids and time zone match the impressions'. If there really "
                "were none, run `clickgate ingest --clicks-complete`."
            )
        return found


class JoinResult(Streams):
    """The totals after one join, and what that join changed."""

    newly_labelled: int = 0
    newly_corrected: int = 0
    newly_withdrawn: int = 0
    """How many rows this join took out of the log, because they wait for clicks again."""

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.newly_corrected:
            found.append(
                f"Corrected {self.newly_corrected:,} stored labels: clicks were delivered late or "
                "removed, or clicks.wait has changed. Counts, training and the FTRL learner follow."
            )
        if self.newly_withdrawn:
            found.append(f"Took {self.newly_withdrawn:,} rows out of the log again: they wait for clicks.")
        return found + self.problems


def current(storage: Storage, config: Config) -> Streams | None:
    """The join's totals, or None in a workspace without two streams. It reads only the ledger."""
    if not has_two_streams(storage.ledger, config.clicks):
        return None
    files = scope.of_files(storage, config)
    return Streams.of(files, behind=changes.since(files, state.load(files)).by_a_person)


def after_join(
    storage: Storage, config: Config, *, labelled: int, corrected: int, withdrawn: int
) -> JoinResult | None:
    """The totals of the files' impressions, or else of the served ones, with what this join changed."""
    own = scope.of_files(storage, config)
    if not state.is_in_use(own):
        if not labelled + corrected + withdrawn:
            return None
        own = scope.of_service(storage, config)
    return JoinResult.of(own, newly_labelled=labelled, newly_corrected=corrected, newly_withdrawn=withdrawn)


def has_unlabelled_impressions(storage: Storage, config: Config) -> bool:
    return any(map(state.is_in_use, scope.every(storage, config)))


def waiting_by_batch(storage: Storage, config: Config) -> Counter[str]:
    found = Counter[str]()
    for one in scope.every(storage, config):
        for waiting in state.load(one).waiting.values():
            found[waiting.batch] += waiting.rows
    return found


def _shown(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
