"""Reads CSV and TSV. Each row's shape is checked before it is split, so a bad row costs only itself."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.values.chunks import LINE, REASON, TEXT, Chunk, Request, column_names, folded
from clickgate.ingestion.values.limits import COLUMNS, LINE_CHARACTERS, LINES_PER_ROW

_SEPARATORS = ("\t", ",", ";", "|", "\x01", "::", " ")
_STAND_IN = "\x1f"
"""Replaces a separator of several characters, so that every separator is one character."""
_CELLS = "\x1fcells"
_HEAD_LINES, _HEAD_CHARACTERS, _FOOTER_LINES = 300, 2 << 20, 100
_QUOTED = r'"(?:[^"]|"")*"'
_PLAIN_VALUE = re.compile(r"(?i)[\d.:TZ+ -]+|true|false|yes|no")
_MISQUOTED = (
    'a quoted cell is not closed where it should be; set source.quotes to backslash if \\" stands for a '
    "quote, or to none if quotes are plain text"
)

csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))


class Layout(NamedTuple):
    """What parts a file's cells, and what its columns are called."""

    separator: str
    names: list[str]
    header_line: int
    """The header's line number, or 0 if the file has no header."""

    @property
    def mark(self) -> str:
        return _STAND_IN if self.separator[1:] else self.separator

    @property
    def escaped(self) -> str:
        return f"\\x{ord(self.mark):02x}"

    def is_well_quoted(self, row: pl.Expr) -> pl.Expr:
        """Whether each quoted cell is closed. A quote opens a cell only at its start, so 5" is plain text."""
        cell = rf'(?: *{_QUOTED} *| *(?:[^" {self.escaped}][^\n{self.escaped}]*)?)'
        return row.str.contains(rf"^{cell}(?:{self.escaped}{cell})*$")

    def cells(self, row: pl.Expr, *, quoted: bool) -> pl.Expr:
        """Each row as a list of its cells. With `quoted`, a cell still has its quotes and separator."""
        if not quoted:
            return row.str.split(self.mark)
        return (row + self.mark).str.extract_all(rf"(?: *{_QUOTED} *|[^{self.escaped}]*){self.escaped}")


def read(blocks: Iterator[pl.DataFrame], request: Request) -> Iterator[Chunk]:
    if (first := next(blocks, None)) is None:
        return
    layout = find_layout(first, request)
    yield from _without_footer(_chunks(first, blocks, layout, request), layout)


def _chunks(
    first: pl.DataFrame, blocks: Iterator[pl.DataFrame], layout: Layout, request: Request
) -> Iterator[Chunk]:
    held, quotes = first.clear(), request.settings.quotes
    # A title is passed over, but a line that is as full as a row may be one, and is not dropped unseen.
    above, width = first.filter(pl.col(LINE) < layout.header_line), len(layout.names)
    rows = enumerate(_cells(text, layout.separator) for text in above[TEXT])
    strays = above[[place for place, row in rows if len(row) == width and _is_full(row, width)], :]
    strays = strays.with_columns(pl.lit("stands above the header").alias(REASON))
    first = pl.concat([strays, first.filter(pl.col(LINE) > layout.header_line)])
    for block in itertools.chain([first], blocks, [first.clear()]):
        lines, held = pl.concat([held, block.with_columns(_in_usual_form(layout, quotes))]), held.clear()
        if quoted := quotes != "none" and bool(lines[TEXT].str.contains('"', literal=True).any()):
            lines, held = _joined(lines, layout, last=block.is_empty())
        if lines.height or block is first:
            yield _parse(lines, layout, request, quoted=quoted)


def _without_footer(chunks: Iterator[Chunk], layout: Layout) -> Iterator[Chunk]:
    """A footer is passed over like a title: a few narrow lines that an empty one parts from the last row."""
    rows, below, end, is_dense = pl.DataFrame(), Chunk(pl.DataFrame()).broken, 0, False
    for rows, broken, _ in chunks:
        for line, text in rows.select(LINE, TEXT).tail(2).rows():
            # Where empty lines part all the rows, one more of them says nothing.
            is_dense, end = line == (end or layout.header_line) + 1, line + text.count("\n")
        broken = pl.concat([below, broken])
        below = broken.filter(pl.col(LINE) > end, is_dense)
        if below.height and (below.height > _FOOTER_LINES or below[LINE][0] == end + 1):
            below, is_dense = below.clear(), False
        yield Chunk(rows, broken[: broken.height - below.height])
    if any(_is_full(_cells(text, layout.mark), len(layout.names)) for text in below[TEXT]):
        yield Chunk(rows.clear(), below)


def find_layout(block: pl.DataFrame, request: Request) -> Layout:
    head = block.filter(pl.col(TEXT).str.contains(r'[^\s,;|"]')).head(_HEAD_LINES)
    head = head.filter(pl.col(TEXT).str.len_chars().cum_sum() <= _HEAD_CHARACTERS)
    given = request.settings
    if head.is_empty():
        return Layout(",", list(given.header or ["column_1"]), 0)
    known = {folded(name) for name in (*request.names, *(given.header or ()))}
    options = [given.separator] if given.separator else _SEPARATORS
    tables = {option: [_cells(line, option) for line in head[TEXT]] for option in options}
    separator = max(tables, key=lambda option: _plausibility(tables[option], known, option))
    rows = tables[separator]
    width = _table_width(rows)
    first_full = next((place for place, row in enumerate(rows) if _is_full(row, width)), 0)
    matches = [_matches(row, known) for row in rows]
    place = matches.index(max(matches)) if max(matches) else first_full
    if given.header and not (matches[place] > len(rows[place]) // 2 and place <= first_full):
        absent = request.optional_label if width == len(given.header) - 1 else None
        return Layout(separator, [name for name in given.header if name != absent], 0)
    if len(rows[place]) == width - 1 and _usual_width(rows[place:])[1] == len(rows) - place - 1 > 2:
        raise InputError(f"it has {width - 1} names but {width} cells a row; name every column in its header")
    return Layout(separator, column_names(rows[place], request.names), head[LINE][place])


def _cells(line: str, separator: str) -> list[str]:
    mark, line = _STAND_IN if separator[1:] else separator, line.strip() if separator == " " else line
    return next(csv.reader([line.replace(separator, mark)], delimiter=mark, skipinitialspace=True))


def _is_full(row: list[str], width: int) -> bool:
    """Tells a row from a title, which is narrower than the table or is padded with empty cells."""
    return sum(map(bool, row)) > width // 2 and len(row) >= width - 1


def _matches(row: list[str], known: set[str]) -> int:
    return len(known.intersection(map(folded, row[:COLUMNS]))) if known else 0


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: (item[1], item[0]))


def _table_width(rows: list[list[str]]) -> int:
    """The table's number of cells. A preamble may have more lines than the table, but they are narrower."""
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width] * (width**2 if widths[width] > 3 else 1), width))


def _plausibility(rows: list[list[str]], known: set[str], separator: str) -> tuple[int, int, int]:
    width, agreeing = _usual_width(rows)
    matches = max(_matches(row, known) for row in rows)
    if separator == " ":  # Any text has spaces, so they count only where nothing else parts the cells.
        return (matches, 1, 0) if width > 2 or matches > 1 else (0, 0, 0)
    return matches, agreeing if width > 1 else 0, width


def _in_usual_form(layout: Layout, quotes: str) -> pl.Expr:
    """Rewrites each line so that one character parts its cells, and a quote inside a cell is doubled."""
    text = pl.col(TEXT)
    if quotes == "backslash":
        undone = text.str.replace_many({"\\\\": "\\", '\\"': '""'})
        text = pl.when(text.str.contains('"', literal=True)).then(undone).otherwise(text)
    if layout.separator == " ":
        return text.str.strip_chars().str.replace_all(rf"({_QUOTED})|( ) +", "${1}${2}")
    return text.str.replace_all(layout.separator, _STAND_IN, literal=True) if layout.separator[1:] else text


def _joined(lines: pl.DataFrame, layout: Layout, *, last: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows, those with quoted line breaks joined, and the lines that must wait for the next block."""
    text = pl.col(TEXT)
    # A row's first and last lines leave a quote open; the lines between them do not.
    odd = lines.with_row_index("start").filter(text.str.count_matches('"', literal=True) % 2 == 1)
    opens = set(odd.filter(~layout.is_well_quoted(text))["start"])
    texts = lines[TEXT].to_list() if opens else []
    near = ((a, b) for a, b in itertools.pairwise(odd["start"]) if a in opens and b - a < LINES_PER_ROW)
    runs = [(a, b, "\n".join(texts[a : b + 1])) for a, b in near if not _are_rows(texts[a], texts[b], layout)]
    frame = pl.DataFrame(runs, {"start": pl.Int64, "end": pl.Int64, TEXT: pl.String}, orient="row")
    whole = layout.is_well_quoted(text) & (layout.cells(text, quoted=True).list.len() == len(layout.names))
    inner = [-1]
    for start, end, _ in frame.filter(whole).iter_rows():
        inner += range(start + 1, end + 1) if start > inner[-1] else ()
    after = max(lines.height - LINES_PER_ROW, inner[-1] + 1)
    stop = min((start for start in opens if start >= after and not last), default=lines.height)
    if len(inner) == 1:
        return lines[:stop], lines[stop:]
    row = pl.repeat(1, stop, eager=True).scatter(inner[1:], 0).cum_sum()
    groups = lines[:stop].group_by(row.alias("row"), maintain_order=True)
    joined = groups.agg(pl.col(LINE).first(), text.str.join("\n"), pl.col(REASON).max())
    return joined.drop("row"), lines[stop:]


def _are_rows(first: str, last: str, layout: Layout) -> bool:
    """Whether these are two whole, similar rows with a stray quote each, and not the ends of one cell."""
    pairs = list(zip(first.split(layout.mark), last.split(layout.mark), strict=False))
    return len(pairs) >= len(layout.names) and any(all(map(_PLAIN_VALUE.fullmatch, pair)) for pair in pairs)


def _parse(rows: pl.DataFrame, layout: Layout, request: Request, *, quoted: bool) -> Chunk:
    text, expected = pl.col(TEXT), len(layout.names)
    rows, width = (
        rows.with_columns(layout.cells(text, quoted=quoted).alias(_CELLS)),
        pl.col(_CELLS).list.len(),
    )
    # In a file to score, a row of empty cells is still a row, or later scores would move up a line.
    is_kept = width == expected if request.optional_label else pl.lit(False)
    rows = rows.filter(is_kept | ~text.str.contains(rf'^[\s"{layout.escaped}]*$'))
    misquoted = ~layout.is_well_quoted(text) if quoted else pl.lit(False)
    miscounted = pl.when(width != expected).then(pl.format(f"has {{}} cells, not {expected}", width))
    chunk = Chunk.of(rows, pl.when(misquoted).then(pl.lit(_MISQUOTED)).otherwise(miscounted))
    places = [str(place) for place in range(expected)]
    table, cell = chunk.rows[_CELLS].list.to_struct(fields=places).struct.unnest(), pl.all()
    if quoted:
        table = table.select(cell.str.strip_suffix(layout.mark))
        # Only the columns that have a quote pay for taking quotes off.
        has_quotes = table.select(cell.str.contains('"', literal=True).any()).row(0, named=True)
        table = table.with_columns(_unquoted(pl.col(name), layout) for name in places if has_quotes[name])
    table = table.select(pl.when(cell != "").then(cell))
    table.columns = layout.names
    return Chunk(chunk.rows.drop(_CELLS).hstack(table), chunk.broken)


def _unquoted(cell: pl.Expr, layout: Layout) -> pl.Expr:
    bare = cell.str.strip_chars(" ")
    inside = bare.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    if layout.separator[1:]:
        inside = inside.str.replace_all(_STAND_IN, layout.separator, literal=True)
    return pl.when(bare.str.starts_with('"')).then(inside).otherwise(cell)
