"""Sizes that no real log reaches. Anything beyond them is refused before it can exhaust memory or time."""

LINE_CHARACTERS = 1 << 20
LINES_PER_ROW = 100
"""How many lines a row with quoted line breaks may span."""
COLUMNS = 2_000
VALUES_PER_CELL = 10_000
CHUNK_BYTES = 1 << 30
"""The most bytes that a chunk of two million Parquet cells may hold."""
EXPANSION = 200
EXPANSION_FLOOR_BYTES = 64 << 20
"""An archive may expand to `EXPANSION` times its size, or to this if that is more."""
