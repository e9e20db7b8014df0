"""Index what an old workspace looks up, and record checksums, merges, removals and disposable files."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("partitions", sa.Column("size", sa.BigInteger))
    op.add_column("partitions", sa.Column("checksum", sa.String))
    op.add_column("partitions", sa.Column("merged_into", sa.String))
    op.add_column("partitions", sa.Column("first_row", sa.BigInteger))
    op.create_index("ix_partitions_merged_into", "partitions", ["merged_into"])
    op.drop_index("ix_partitions_kind", "partitions")
    for column in ("number", "last_time", "created"):
        op.create_index(f"ix_partitions_by_{column}", "partitions", ["kind", column])
    op.create_index("ix_partitions_batch", "partitions", ["batch"])

    for column in ("place", "head", "origin"):
        op.add_column("batches", sa.Column(column, sa.String))
        op.create_index(f"ix_batches_by_{column}", "batches", [column, "created"])
    op.add_column("batches", sa.Column("held", sa.Boolean))
    op.create_index("ix_batches_by_held", "batches", ["held", "created"])
    op.create_index("ix_batches_created", "batches", ["created"])
    _fill_batches()

    op.create_table(
        "removed_partitions",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("path", sa.String, nullable=False),
        sa.Column("batch", sa.String),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("first_time", sa.BigInteger, nullable=False),
        sa.Column("last_time", sa.BigInteger, nullable=False),
        sa.Column("created", sa.BigInteger, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "disposable",
        sa.Column("path", sa.String, primary_key=True),
        sa.Column("why", sa.String, nullable=False),
        sa.Column("not_before", sa.BigInteger),
    )
    op.create_table(
        "receipts_owed",
        sa.Column("of", sa.String, nullable=False),
        sa.Column("key", sa.String, nullable=False),
    )


def _fill_batches() -> None:
    """Copy what is now looked up out of the details, and give each served window the row that a file has."""
    connection = op.get_bind()
    batches = sa.Table("batches", sa.MetaData(), autoload_with=connection)
    details = batches.c.details
    connection.execute(
        batches.update().values(
            place=batches.c.source,
            origin=details["origin"].as_string(),
            held=(batches.c.status == "quarantined") | (details["quarantined"].as_integer() > 0),
        )
    )
    windows = connection.execute(
        sa.text(
            "SELECT batch, SUM(partitions.rows), MAX(created) FROM partitions WHERE kind = 'log' "
            "AND batch NOT IN (SELECT id FROM batches) AND batch IS NOT NULL GROUP BY batch"
        )
    )
    for name, rows, created in windows.all():
        row = {"id": name, "kind": "log", "source": "served traffic", "status": "stored", "created": created}
        connection.execute(batches.insert().values(**row, details={"format": 1, "rows": int(rows)}))
