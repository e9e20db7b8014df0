"""Opens the feature tables of release 8b68a37, whose ledger named one Parquet file for each view.

Such a table is read as a table of one piece. The next publishing cuts it into ordinary pieces.
"""

from clickgate.features.tables import pieces
from clickgate.features.tables.pieces import BEGINNING, END, Piece, Pieces, Span
from clickgate.storage.files import Files


def single_file(path: str | None) -> Pieces:
    """Return the table at `path` as one piece that spans all time, or nothing if it is in today's format."""
    return (
        (Piece(path=path, rows=0, first=BEGINNING, last=END),) if path and path.endswith(".parquet") else ()
    )


def is_readable(files: Files, single: Pieces) -> bool:
    """The single file has no checksum, so reading it is the only way to check it."""
    return pieces.scan(files, single).collect().height > 0


def cut_into_pieces(files: Files, folder: str, single: Pieces) -> Pieces:
    """The rows are kept as they are, since retention may have cleared the logs that they came from."""
    return pieces.splice(files, folder, (), Span(), pieces.scan(files, single).collect())
