"""`update`: advance the FTRL model over new partitions."""

from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command

if TYPE_CHECKING:
    import polars as pl

    from clickgate.config.schema import Schema
    from clickgate.workspace import Workspace

app = typer.Typer()


@app.command()
@command
def update(
    workspace: "Workspace",
    restart: Annotated[
        bool, typer.Option("--restart", help="Forget what was learned, and learn every stored partition.")
    ] = False,
) -> Result:
    """Advance the FTRL model over the partitions that it has not learned yet."""
    from clickgate.online import learner
    from feature_repo.offline import join
    from feature_repo.refresh import refresh

    def join_fresh_features(frame: "pl.DataFrame", schema: "Schema") -> "pl.DataFrame":
        # An ingest stores rows before it counts them, and may have been killed in between.
        if schema.store_fields:
            refresh(workspace)
        return join(workspace, frame, schema)

    result = learner.update(workspace, join_fresh_features, restart=restart)
    data = {
        "partitions": result.partitions,
        "rows": result.rows,
        "total_rows": result.total_rows,
        "seen_through": result.seen_through.isoformat() if result.seen_through else None,
        "progressive": result.measures,
    }
    if not result.partitions:
        return Result(data, "There are no new partitions to learn.")
    measures = ", ".join(f"{name} {value:.4f}" for name, value in result.measures.items())
    return Result(
        data,
        f"Learned {result.rows:,} rows from {result.partitions} partition(s); {result.total_rows:,} in all.\n"
        f"Progressive validation: {measures}\n"
        "`clickgate train --model fm-ftrl` puts a snapshot through the gate.",
    )
