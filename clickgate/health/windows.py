"""Measures the windows that are due, and those whose labels have changed, each in one transaction."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime

from clickgate.config import Config
from clickgate.health import history, revising
from clickgate.health.acting import canary
from clickgate.health.acting.alerts import window_alerts
from clickgate.health.measuring.assessment import Assessment, Assessor
from clickgate.health.readings import Alert, Window
from clickgate.health.state import load_state
from clickgate.labels.scope import Span
from clickgate.labels.served import outcomes, traffic, windows
from clickgate.labels.served.outcomes import Outcomes, WindowCounts
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

Show = Callable[[Window, Sequence[Assessment]], None]


class Closer:
    """Its user holds `traffic_lock`, and has had the join label the `due` windows."""

    def __init__(
        self, storage: Storage, config: Config, assessor: Assessor, show: Show, due: Sequence[Span]
    ) -> None:
        self._storage, self._config, self._assessor, self._show, self._now = (
            storage,
            config,
            assessor,
            show,
            storage.now(),
        )
        self._earlier = history.recent(storage.ledger)
        self._outcomes = Outcomes(
            storage, config, [*(w.end for w in self._earlier), *(end for _, end in due)]
        )
        self.state = load_state(storage.ledger)
        self.alerts: list[Alert] = []

    def revise_earlier(self) -> None:
        counts = [self._outcomes.counted(window.end, window.tally) for window in self._earlier]
        for window, today in zip(self._earlier, counts, strict=True):
            if revising.has_changed(window.tally, today):
                self.state = revising.noting_lateness(self.state, window, today, self._now)
        revised, is_remeasured = [], False
        for index, (window, today) in enumerate(zip(self._earlier, counts, strict=True)):
            has_settled = window.provisional and not revising.is_early(self.state, window, self._now)
            if has_settled or revising.has_changed(window.tally, today):
                logger.info(f"Measuring the window to {window.end:%F %R} again: {today.clicks:,} clicks")
                self._earlier[index], is_remeasured = self._measure(window.start, window.end, window), True
            elif today.late_clicks != window.tally.late_clicks:
                tally = window.tally.model_copy(update={"late_clicks": today.late_clicks})
                self._earlier[index] = window.model_copy(update={"tally": tally})
            revised += [self._earlier[index]] if self._earlier[index] is not window else []
        if is_remeasured:
            self.state, new = revising.replayed(
                self._storage.ledger, self._config, self.state, self._earlier, self._now
            )
            self._raise(new)
        if revised:
            self._commit(revised)

    def close(self, start: datetime, end: datetime) -> Window:
        window = self._measure(start, end)
        tally = window.tally
        logger.info(f"Closing the window to {end:%F %R}: {tally.served:,} served, {tally.clicks:,} clicks")
        self._raise(window_alerts(window))
        self.state = revising.with_window(self._storage.ledger, self._config, self.state, window)
        self._commit([window], closed_through=end)
        return window

    def _measure(self, start: datetime, end: datetime, before: Window | None = None) -> Window:
        """Report on a window, and add it to the canary's evidence. `before` is its earlier measurement."""
        served = traffic.read(self._storage, self._config, start, end)
        with closing(served.database):
            tally = (
                before.tally
                if before
                else WindowCounts(
                    served=served.impressions,
                    orphaned_clicks=outcomes.count_orphans(self._storage, start, end),
                )
            )
            if (tally := self._outcomes.counted(end, tally)).shown:
                outcomes.label(served, self._outcomes.held(end))
            found = self._assessor.on_traffic(served, tally)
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
        window = Window(start=start, end=end, tally=tally, readings=tuple(one.reading for one in found))
        if revising.is_early(self.state, window, self._now):
            window = revising.without_early_findings(window)
        self._show(window, found)
        return window

    def _raise(self, alerts: Sequence[Alert]) -> None:
        self.alerts += alerts
        for alert in alerts:
            logger.info(f"ALERT {alert.text}")

    def _commit(self, measured: Sequence[Window], closed_through: datetime | None = None) -> None:
        with self._storage.ledger.transaction() as connection:
            self.state.put(connection)
            for window in measured:
                history.keep(connection, self._config.monitoring, window)
            if closed_through:
                windows.advance(connection, closed_through)
