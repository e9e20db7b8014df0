"""CSV and TSV. Each row's shape is checked before it is parsed, so a bad row costs only itself."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from clickgate.errors import InputError
from clickgate.logs import limits
from clickgate.logs.formats.chunks import LINE, REASON, TEXT, Chunk, Request, column_names, folded

_SEPARATORS = "\t,;|\x01"
_HEAD_LINES = 50
_HEAD_CHARACTERS = 2 << 20
_QUOTED = r'"(?:[^"]|"")*"'

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    header_line: int
    """0 if the file has no header."""

    @property
    def _escaped(self) -> str:
        return f"\\x{ord(self.separator):02x}"

    def is_blank(self, row: pl.Expr) -> pl.Expr:
        return row.str.contains(rf'^[\s"{self._escaped}]*$')

    def is_well_quoted(self, row: pl.Expr) -> pl.Expr:
        """A quote counts only at the start of a cell, so 5" stays as it is."""
        cell = rf'(?: *{_QUOTED} *| *(?:[^" {self._escaped}][^\n{self._escaped}]*)?)'
        return row.str.contains(rf"^{cell}(?:{self._escaped}{cell})*$")

    def width(self, row: pl.Expr, *, quoted: bool) -> pl.Expr:
        bare = row.str.replace_all(rf"(^|{self._escaped}) *{_QUOTED}", "${1}") if quoted else row
        return bare.str.count_matches(self.separator, literal=True) + 1

    def without_padding(self, row: pl.Expr) -> pl.Expr:
        """Arrow would keep the quotes of `a, "b"`."""
        return row.str.replace_all(rf"(^|{self._escaped}) *({_QUOTED})", "${1}${2}")


def read(blocks: Iterator[pl.DataFrame], request: Request) -> Iterator[Chunk]:
    first = next(blocks, None)
    if first is None:
        return
    layout = find_layout(first, request)
    held = first.clear()
    if strays := _rows_above_header(first, layout):
        yield strays
    for block in itertools.chain([first.filter(pl.col(LINE) > layout.header_line)], blocks):
        rows, held = _join_broken_lines(pl.concat([held, block]), layout, last=False)
        yield _parse(rows, layout)
    if held.height:
        yield _parse(_join_broken_lines(held, layout, last=True)[0], layout)


def find_layout(block: pl.DataFrame, request: Request) -> Layout:
    head = block.filter(pl.col(TEXT).str.contains(r'[^\s,;|"]')).head(_HEAD_LINES)
    head = head.filter(pl.col(TEXT).str.len_chars().cum_sum() <= _HEAD_CHARACTERS)
    given = request.settings
    known = {folded(name) for name in (*request.names, *(given.header or ()))}
    tables = {
        separator: [_cells(line, separator) for line in head[TEXT]]
        for separator in given.separator or _SEPARATORS
    }
    if head.is_empty():
        return Layout(",", list(given.header or ["column_1"]), 0)
    separator = max(tables, key=lambda option: _plausibility(tables[option], known))
    rows = tables[separator]
    matches = [_matches(row, known) for row in rows]
    place = matches.index(max(matches)) if max(matches) else _first_full_row(rows)
    is_header = matches[place] > len(rows[place]) // 2 and place <= _first_full_row(rows)
    if given.header and not is_header:
        names = list(given.header)
        if request.optional_label in names and _usual_width(rows)[0] == len(names) - 1:
            names.remove(request.optional_label)
        return Layout(separator, names, 0)
    return Layout(separator, column_names(rows[place], request.names), head[LINE][place])


def _rows_above_header(block: pl.DataFrame, layout: Layout) -> Chunk | None:
    """A title is passed over, but a line that is as full as a row may be one, and is not dropped unseen."""
    above = block.filter(pl.col(LINE) < layout.header_line, ~layout.is_blank(pl.col(TEXT)))
    width = len(layout.names)
    rows = (_cells(text, layout.separator) for text in above[TEXT])
    is_row = [len(row) == width and sum(map(bool, row)) > width // 2 for row in rows]
    if not any(is_row):
        return None
    strays = above.filter(is_row).with_columns(pl.lit("stands above the header").alias(REASON))
    return _parse(strays, layout)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _matches(row: list[str], known: set[str]) -> int:
    return len(known.intersection(map(folded, row[: limits.COLUMNS]))) if known else 0


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The most common number of cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: (item[1], item[0]))


def _plausibility(rows: list[list[str]], known: set[str]) -> tuple[int, int, int]:
    width, agreeing = _usual_width(rows)
    return max(_matches(row, known) for row in rows), agreeing if width > 1 else 0, width


def _first_full_row(rows: list[list[str]]) -> int:
    """A title is narrower than the table or, from a spreadsheet, padded with empty cells."""
    width = _usual_width(rows)[0]
    full = (sum(map(bool, row)) > width // 2 and len(row) >= width - 1 for row in rows)
    return next((place for place, is_full in enumerate(full) if is_full), 0)


def _join_broken_lines(
    lines: pl.DataFrame, layout: Layout, *, last: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows, those with quoted line breaks joined, and the lines that must wait for the next block."""
    if not lines[TEXT].str.contains('"', literal=True).any():
        return lines, lines.clear()
    text = pl.col(TEXT)
    # A row's first and last lines leave a quote open; the lines between them do not.
    odd = lines.with_row_index("start").filter(text.str.count_matches('"', literal=True) % 2 == 1)
    opens = odd.filter(~layout.is_well_quoted(text))["start"]
    stop = lines.height
    spans: list[tuple[int, int]] = []
    for start, end in _closed_spans(lines, odd["start"].to_list(), set(opens), layout):
        if not spans or start > spans[-1][1]:
            spans.append((start, end))
    if not last:
        after = max(stop - limits.LINES_PER_ROW, spans[-1][1] + 1 if spans else 0)
        stop = min(opens.filter(opens >= after), default=stop)
    if not spans:
        return lines[:stop], lines[stop:]
    inner = [place for start, end in spans for place in range(start + 1, end + 1)]
    row = pl.repeat(1, stop, eager=True).scatter(inner, 0).cum_sum()
    groups = lines[:stop].group_by(row.alias("row"), maintain_order=True)
    joined = groups.agg(pl.col(LINE).first(), text.str.join("\n"), pl.col(REASON).max())
    return joined.drop("row"), lines[stop:]


def _closed_spans(
    lines: pl.DataFrame, odd: list[int], opens: set[int], layout: Layout
) -> list[tuple[int, int]]:
    """The first and last place of each run of lines that together make one row of the right width."""
    texts = lines[TEXT].to_list() if opens else []
    runs = [
        (start, end, "\n".join(texts[start : end + 1]))
        for start, end in itertools.pairwise(odd)
        if start in opens and end - start < limits.LINES_PER_ROW
    ]
    frame = pl.DataFrame(runs, {"start": pl.Int64, "end": pl.Int64, TEXT: pl.String}, orient="row")
    text = pl.col(TEXT)
    whole = layout.is_well_quoted(text) & (layout.width(text, quoted=True) == len(layout.names))
    return frame.filter(whole).select("start", "end").rows()


def _parse(rows: pl.DataFrame, layout: Layout) -> Chunk:
    text = pl.col(TEXT)
    rows = rows.filter(~layout.is_blank(text))
    quoted = bool(rows[TEXT].str.contains('"', literal=True).any())
    width, expected = layout.width(text, quoted=quoted), len(layout.names)
    misquoted = ~layout.is_well_quoted(text) if quoted else pl.lit(False)
    rows = rows.with_columns(
        pl.coalesce(
            REASON,
            pl.when(misquoted).then(pl.lit("a quoted cell is not closed where it should be")),
            pl.when(width != expected).then(pl.format(f"has {{}} cells, not {expected}", width)),
        )
    )
    chunk = Chunk.of(rows)
    padded = quoted and rows[TEXT].str.contains(' "', literal=True).any()
    content = chunk.rows.select((layout.without_padding(text) if padded else text).str.join("\n")).item()
    split = _split_quoted if quoted else _split_plain
    table = split(content, layout) if content else pl.DataFrame(schema=dict.fromkeys(layout.names, pl.String))
    if table.height != chunk.rows.height:
        raise InputError("its quotes cannot be read in one way only; export it again")
    return Chunk(chunk.rows.hstack(table), chunk.broken)


def _split_plain(content: str, layout: Layout) -> pl.DataFrame:
    """Several times as fast as Arrow, but Polars takes any quote for the start of a quoted cell."""
    # The line to skip keeps Polars from taking the first bytes for an archive's.
    return pl.read_csv(
        f"-\n{content}\n".encode(),
        skip_lines=1,
        has_header=False,
        separator=layout.separator,
        quote_char=None,
        schema=dict.fromkeys(layout.names, pl.String),
    )


def _split_quoted(content: str, layout: Layout) -> pl.DataFrame:
    raw = f"{content}\n".encode()
    types = dict.fromkeys(layout.names, pa.string())
    table = arrow_csv.read_csv(
        pa.BufferReader(raw),
        arrow_csv.ReadOptions(column_names=layout.names, block_size=len(raw) + 1, use_threads=False),
        arrow_csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
        arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
    )
    return pl.DataFrame(table)
