"""The jobs that `follow` repeats. Each call does what is due, and is safe to kill."""

import logging
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from clickgate.config import Config
from clickgate.errors import NothingToDoError
from clickgate.feature_repo import bundles, publishing
from clickgate.feature_repo.store import FeastStore
from clickgate.features import live_clicks
from clickgate.features.store import FeatureStore
from clickgate.ingestion.files import incoming
from clickgate.integrations.kafka.peeking import Peek
from clickgate.labels.closing import merge_traffic
from clickgate.labels.fresh import FreshTraffic, Unstored
from clickgate.labels.served.traffic import traffic_lock
from clickgate.registry import deployments, versions
from clickgate.runtime import heap
from clickgate.storage import extents, partitions
from clickgate.storage.stores import Storage
from clickgate.workflows import ingesting
from clickgate.workflows.following.line import UpdateLine
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_MERGE_EVERY, _STORE_EVERY = timedelta(minutes=1), timedelta(minutes=15)


class Jobs:
    """Each method may run in a thread of its own."""

    def __init__(self, features: Callable[[Storage, Config], FeatureStore] = FeastStore) -> None:
        self._features = features
        self.note = "It has only just started."
        """How the champion's line of updates stands."""
        self._peek: Peek | None = None
        self._line: UpdateLine | None = None
        self._peeks = 0
        self._looked_at: tuple[int, int] | None = None
        self._last: dict[str, datetime] = {}

    def close(self) -> None:
        if self._peek:
            self._peek.close()
        self._peek = None

    def read_ahead(self, workspace: Workspace) -> None:
        """Read Kafka's newest messages. Rows that no id or time tells apart wait until they are stored."""
        columns, kafka = workspace.config.columns, workspace.config.source.kafka
        if kafka and kafka.impressions and (columns.impressions or not (columns.id and columns.time)):
            kafka = None
        if kafka != (self._peek and self._peek.settings):
            self.close()
            self._peek = Peek(kafka) if kafka else None
        if self._peek:
            self._peeks += self._peek.read(workspace.storage, workspace.config)

    def publish_clicks(self, workspace: Workspace) -> None:
        """Put the clicks that have just come into `recent`."""
        storage, config = workspace.storage, workspace.config
        news = extents.last_number(storage.ledger), self._peeks
        if news == self._looked_at or not config.columns.time:
            return
        if fields := live_clicks.fields_for(versions.views_in_use(storage.ledger, config).items()):
            stamp = live_clicks.record(
                FreshTraffic(storage, config, config.log_schema, self._unstored()), fields
            )
            if stamp and not storage.has_simulated_clock:
                time.sleep(max((stamp - storage.now()).total_seconds(), 0))
            if stamp or live_clicks.are_unpublished(storage):
                publishing.publish(storage, config)
        self._looked_at = news

    def ingest(self, workspace: Workspace) -> None:
        """Store new files at once and Kafka's messages on schedule, and merge the service's small files."""
        storage, config = workspace.storage, workspace.config
        is_kafka_due = config.source.kafka and (
            self._is_due(workspace, "ingest", config.schedules.ingest or _STORE_EVERY)
            or (self._peek and self._peek.is_full)
        )
        if self._is_due(workspace, "merge", _MERGE_EVERY):
            with traffic_lock(storage):
                merge_traffic(storage, config)
            bundles.follow_champion(storage, config, FeastStore(storage, config))
            self._last["merge"] = workspace.now()
        if is_kafka_due or any(incoming.new_files(storage, config.source, [], lambda _: False)):
            report = ingesting.ingest(workspace)
            self._last["ingest"] = workspace.now()
            for line in (*report.summary.splitlines(), *report.warnings) if report.batches else ():
                logger.info(line)

    def learn(self, workspace: Workspace) -> bool:
        """Advance the champion's line of updates by one step. Returns whether more rows may be waiting."""
        storage, config = workspace.storage, workspace.config
        champion = deployments.current(storage.ledger).state.champion
        if not (self._line and self._line.fits(config, champion)):
            self._line = None
            try:
                if champion is None or partitions.last(storage.ledger, partitions.LOG) is None:
                    raise NothingToDoError("There is no champion to update yet.")
                version = versions.get(storage.ledger, champion)
                self._line = UpdateLine(storage, config, self._features(storage, config), version)
            except NothingToDoError as reason:
                self.note = str(reason)
                return False
        # A step that fails may have been learned in part, so the next one starts from what is served.
        line, self._line = self._line, None
        has_more = line.advance(self._unstored())
        self._line, self.note = line, line.note
        if has_more:
            heap.give_back()
        return has_more

    def _unstored(self) -> Unstored:
        return peek.unstored() if (peek := self._peek) else Unstored()

    def _is_due(self, workspace: Workspace, job: str, period: timedelta) -> bool:
        return job not in self._last or workspace.now() - self._last[job] >= period
