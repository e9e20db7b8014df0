"""A workspace with one entity, and plain references for what its tables and its online store must hold."""

from collections import defaultdict
from datetime import timedelta

import polars as pl

from clickgate.config.loading import override
from clickgate.feature_repo.online import OnlineReader
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import published
from clickgate.features.tables import contents, pieces
from clickgate.features.views import views
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
WAIT, WINDOW = timedelta(minutes=30), timedelta(hours=6)
AD = {"key": "ad_id", "counts": {"window": "6h"}, "categorical": ["brand"]}


class World:
    def __init__(self, make_workspace, **changes):
        empty = make_workspace(entities={}, clock="simulated", **changes)
        self.workspace = Workspace.of(empty.root, override(empty.config, {"entities": {"ad": AD}}))
        self.workspace.storage.set_clock(START)
        self.side_view, self.counts_view = views(self.workspace.config.log_schema)

    def log(self, *rows):
        """Store (ad, time, label) rows as one partition."""
        schema = {"ad_id": pl.String, "_time": TIME_TYPE, "_label": pl.Float32}
        frame = pl.DataFrame(rows, schema, orient="row").with_columns(_weight=pl.lit(1, pl.Float32))
        return self._append(partitions.LOG, frame)

    def side(self, *rows):
        """Store (ad, time, brand) rows as one partition."""
        schema = {"ad_id": pl.String, "_time": TIME_TYPE, "brand": pl.String}
        return self._append(partitions.side_table("ad"), pl.DataFrame(rows, schema, orient="row"))

    def _append(self, kind, frame):
        partitions.append(self.workspace.storage, kind, frame)
        return partitions.last(self.workspace.ledger, kind)

    def remove(self, partition):
        with self.workspace.ledger.transaction() as connection:
            partitions.remove(connection, [partition])

    def publish(self, at=None):
        if at:
            self.workspace.storage.set_clock(at)
        return FeastStore(self.workspace.storage, self.workspace.config).publish()

    def contents(self, view):
        return contents.load(self.workspace.files, published(self.workspace.ledger).tables[view.name])

    def table(self, view):
        found = self.contents(view).rows
        return pieces.scan(self.workspace.files, found).collect().rows() if found else []

    def online(self, view, keys):
        """The first value of each key that the online store holds."""
        entries = OnlineReader(self.workspace.storage, self.workspace.config).read(view, list(keys))
        return {key: entry[1] for key, entry in zip(keys, entries, strict=True) if entry[1] is not None}

    def stored(self, kind):
        found = partitions.stored(self.workspace.ledger, kind)
        return [row[:3] for p in found for row in partitions.scan(self.workspace.storage, p).collect().rows()]

    def plain_counts(self):
        """(ad, stamp, impressions, clicks, rate), in the table's order."""
        log = self.stored(partitions.LOG)
        steps = defaultdict(list)
        for ad, time, label in log:
            steps[time.replace(minute=0, second=0, microsecond=0) + HOUR + WAIT].append((ad, label))
        rows = []
        for stamp in sorted(steps):
            window = [row for other in steps if stamp - WINDOW < other <= stamp for row in steps[other]]
            prior = sum(label for _, label in window) / len(window)
            for ad in sorted({ad for ad, _ in steps[stamp] if ad}):
                own = [label for other, label in window if other == ad]
                rows.append(
                    (ad, stamp, len(own), sum(own), round((sum(own) + 8 * prior) / (len(own) + 8), 9))
                )
        return rows

    def plain_brands(self, time):
        rows = sorted(self.stored(partitions.side_table("ad")), key=lambda row: row[1])
        return {ad: brand for ad, stamp, brand in rows if stamp <= time}

    def change(self, **settings):
        self.workspace = Workspace.of(self.workspace.root, override(self.workspace.config, settings))
