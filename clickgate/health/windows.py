"""Measures the windows that are due, and those whose labels have changed, and commits what follows."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.health import history, revising
from clickgate.health.acting import canary
from clickgate.health.acting.alerts import window_alerts
from clickgate.health.measuring.assessment import Assessment, Assessor
from clickgate.health.readings import Alert, Window
from clickgate.health.state import load_state
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.labels.scope import Span
from clickgate.labels.served import outcomes, traffic, windows
from clickgate.labels.served.outcomes import Outcomes, WindowCounts
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

Show = Callable[[Window, Sequence[Assessment]], None]


class WindowCloser:
    """Does one run's work on closed windows. The caller holds `traffic_lock` and has labelled the due ones.

    `windows` holds every kept window by its end, oldest first, and `alerts` those that this run raised.
    """

    def __init__(
        self, storage: Storage, config: Config, assessor: Assessor, show: Show, due: Sequence[Span]
    ) -> None:
        self._storage, self._config, self._assessor, self._show = storage, config, assessor, show
        self._now = storage.now()
        self.state = load_state(storage.ledger)
        self.windows = {window.end: window for window in history.recent(storage.ledger)}
        self.alerts: list[Alert] = []
        self._outcomes = Outcomes(storage, config, [*self.windows, *(end for _, end in due)])

    def revise_earlier(self) -> None:
        """Measure again each window whose labels have changed, or whose wait for late ones is over."""
        counted = [
            (window, self._outcomes.counted(end, window.tally)) for end, window in self.windows.items()
        ]
        for window, today in counted:
            if revising.has_changed(window.tally, today):
                self.state = revising.noting_lateness(self.state, window, today, self._now)
        revised, is_remeasured = [], False
        for window, today in counted:
            has_settled = window.provisional and not revising.is_early(self.state, window, self._now)
            if has_settled or revising.has_changed(window.tally, today) or self._has_matured(window):
                logger.info(f"Measuring the window to {window.end:%F %R} again: {today.clicks:,} clicks")
                revised.append(self._measure(window.start, window.end, window))
                is_remeasured = True
            elif today.late_clicks != window.tally.late_clicks:
                tally = window.tally.model_copy(update={"late_clicks": today.late_clicks})
                revised.append(window.model_copy(update={"tally": tally}))
        self.windows |= {window.end: window for window in revised}
        if is_remeasured:
            self.state, new = revising.replayed(
                self._storage.ledger, self._config, self.state, [*self.windows.values()], self._now
            )
            self._raise(new)
        if revised:
            self._commit(revised)

    def close(self, start: datetime, end: datetime) -> None:
        window = self.windows[end] = self._measure(start, end)
        tally = window.tally
        logger.info(f"Closing the window to {end:%F %R}: {tally.served:,} served, {tally.clicks:,} clicks")
        self._raise(window_alerts(window))
        self.state = revising.with_window(self._storage.ledger, self._config, self.state, window)
        self._commit([window], closed_through=end)

    def withdraw_worse_canary(self) -> None:
        """If the evidence calls for it, withdraw the canary and say so in the window that completed it."""
        self.state, alert = canary.withdraw_if_worse(self._storage, self._config, self.state, self.windows)
        if alert is None:
            return
        window = self.windows[alert.end] = self.windows[alert.end].model_copy(update={"withdrawal": alert})
        self.state = self.state.but(last_window=self.windows[max(self.windows)])
        self._raise([alert])
        self._commit([window])
        stored = {(reading.version, reading.role): reading for reading in window.readings}
        found = [
            one._replace(reading=stored[key])
            for one in self._assess(window.start, window.end, window.tally)[1]
            if (key := (one.reading.version, one.reading.role)) in stored
        ]
        self._show(window, found)

    def _measure(self, start: datetime, end: datetime, before: Window | None = None) -> Window:
        """Report on a window, and add it to the canary's evidence. `before` is its earlier measurement."""
        tally, found = self._assess(start, end, before.tally if before else None)
        if before:
            old = {(reading.version, reading.role): reading for reading in before.readings}
            found = [
                one._replace(reading=revising.remeasured(old[key], one.reading))
                for one in found
                if (key := (one.reading.version, one.reading.role)) in old
            ]
        self.state = canary.update_evidence(
            self._storage.ledger, self.state, end, found, self._assessor, again=bool(before)
        )
        window = Window(
            start=start,
            end=end,
            tally=tally,
            readings=tuple(one.reading for one in found),
            min_rows=before.min_rows if before else self._config.monitoring.min_rows,
            maturity=self._maturity(start, end),
            withdrawal=before.withdrawal if before else None,
        )
        if revising.is_early(self.state, window, self._now):
            window = revising.without_early_findings(window)
        self._show(window, found)
        return window

    def _maturity(self, start: datetime, end: datetime) -> dict[str, float]:
        """For each objective with events, the share of them that has come, on average over a window."""
        if not self._config.objectives:
            return {}
        oldest = min([start, *(window.start for window in self.windows.values())])
        events = self._assessor.events(self._config.log_schema, oldest)
        times = pl.Series(
            [start + (end - start) * (tenth + 0.5) / 10 for tenth in range(10)], dtype=TIME_TYPE
        )
        return {
            one.name: float(events.maturity(one, times.to_frame(TIME)).fill_null(0).to_numpy().mean())
            for one in events.objectives
            if one.name in events.spans
        }

    def _has_matured(self, window: Window) -> bool:
        """Whether to measure a window again for its further objectives. That takes its predictions."""
        if not (window.tally.shown and any(reading.objectives for reading in window.readings)):
            return False
        kept_for = self._config.retention.predictions
        is_kept = kept_for is None or self._now - window.start < kept_for
        return is_kept and revising.has_matured(window.maturity, self._maturity(window.start, window.end))

    def _assess(
        self, start: datetime, end: datetime, tally: WindowCounts | None
    ) -> tuple[WindowCounts, list[Assessment]]:
        """Read a window's traffic with today's labels. `tally` is its earlier count, if it has one."""
        served = traffic.read(self._storage, self._config, start, end)
        with closing(served.database):
            if tally is None:
                orphans = outcomes.count_orphans(self._storage, start, end)
                tally = WindowCounts(served=served.impressions, orphaned_clicks=orphans)
            if (tally := self._outcomes.counted(end, tally)).shown:
                outcomes.label(served, self._outcomes.held(end))
            return tally, self._assessor.on_traffic(served, tally)

    def _raise(self, alerts: Sequence[Alert]) -> None:
        self.alerts += alerts
        for alert in alerts:
            logger.info(f"ALERT {alert.text}")

    def _commit(self, measured: Sequence[Window], closed_through: datetime | None = None) -> None:
        with self._storage.ledger.transaction() as transaction:
            self.state.put(transaction)
            for window in measured:
                history.keep(transaction, self._config.monitoring, window)
            if closed_through:
                windows.advance(transaction, closed_through)
