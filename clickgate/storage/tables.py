"""The ledger's tables as they stand today. A change here needs a migration and a new `REVISION`."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

REVISION = "0002"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Instant(sa.TypeDecorator[datetime]):
    """An aware time, stored as microseconds since 1970 so that every database keeps it exactly."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _MICROSECOND

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


metadata = sa.MetaData()

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("source", sa.String, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
    sa.Column("created", Instant, nullable=False, index=True),
    sa.Column("place", sa.String),
    sa.Column("head", sa.String),
    sa.Column("origin", sa.String),
    sa.Column("held", sa.Boolean),  # Its quarantine folder has files.
    *(sa.Index(f"ix_batches_by_{name}", name, "created") for name in ("place", "head", "origin", "held")),
)

partitions = sa.Table(
    "partitions",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("path", sa.String, nullable=False, unique=True),
    sa.Column("batch", sa.String, index=True),
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("first_time", Instant, nullable=False),
    sa.Column("last_time", Instant, nullable=False),
    sa.Column("created", Instant, nullable=False),
    sa.Column("size", sa.BigInteger),
    sa.Column("checksum", sa.String),
    sa.Column("merged_into", sa.String, index=True),
    sa.Column("first_row", sa.BigInteger),
    *(sa.Index(f"ix_partitions_by_{name}", "kind", name) for name in ("number", "last_time", "created")),
    sqlite_autoincrement=True,
)

# Append-only: what `remove` took out, so that whatever was made from it can be made again.
removed_partitions = sa.Table(
    "removed_partitions",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("kind", sa.String, nullable=False),
    sa.Column("path", sa.String, nullable=False),
    sa.Column("batch", sa.String),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("first_time", Instant, nullable=False),
    sa.Column("last_time", Instant, nullable=False),
    sa.Column("created", Instant, nullable=False),
    sqlite_autoincrement=True,
)

disposable = sa.Table(
    "disposable",
    metadata,
    sa.Column("path", sa.String, primary_key=True),
    sa.Column("why", sa.String, nullable=False),
    sa.Column("not_before", Instant),
)

receipts_owed = sa.Table(
    "receipts_owed",
    metadata,
    sa.Column("of", sa.String, nullable=False),
    sa.Column("key", sa.String, nullable=False),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("fingerprint", sa.String, nullable=False, unique=True),
    sa.Column("folder", sa.String, nullable=False),
    sa.Column("manifest", sa.JSON, nullable=False),
    sa.Column("created", Instant, nullable=False),
    sa.Column("cleared", Instant),
)

verdicts = sa.Table(
    "verdicts",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("version", sa.String, nullable=False, index=True),
    sa.Column("champion", sa.String),
    sa.Column("outcome", sa.String, nullable=False),
    sa.Column("body", sa.JSON, nullable=False),
    sa.Column("report", sa.String, nullable=False),
    sa.Column("created", Instant, nullable=False),
)

# Append-only. Each row is the whole state after one action, and its number is the one before it
# plus one: of two writers that saw the same state, the primary key lets exactly one through.
deployments = sa.Table(
    "deployments",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("action", sa.String, nullable=False),
    sa.Column("state", sa.JSON, nullable=False),
    sa.Column("actor", sa.String, nullable=False),
    sa.Column("reason", sa.String, nullable=False),
    sa.Column("created", Instant, nullable=False),
)

records = sa.Table(
    "records",
    metadata,
    sa.Column("key", sa.String, primary_key=True),
    sa.Column("value", sa.JSON, nullable=False),
)
