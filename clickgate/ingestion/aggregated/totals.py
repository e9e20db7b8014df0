"""Finds a report's lines of totals, which would count their impressions a second time.

Some say what they are. The others are found by adding up: the grand total, or all the subtotals of one level,
leave the same cells empty and come to exactly as much as the ordinary lines. That holds in any language, and
wherever they stand.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.aggregated import dimensions
from clickgate.ingestion.values import cells, numbers
from clickgate.ingestion.values.chunks import LINE, MARKS, REASON, Chunk, own_columns

_WORDS = """totals? totale[ns]? totais totaal totalt i.alt gesamt(summe|ergebnis)? insgesamt summe summa
    summary overall razem suma celkem yhteensä toplam итого? всего разом 合計 総計 小計 合计 总计 總計 汇总
    합계 총계"""
_WORD = f"((grand|sub)[ -]?)?({'|'.join(_WORDS.split())})( g[eé]n[eé]ral| geral)?"
_SURELY = rf"(?i)^({_WORD}\s*[:\uff1a]|(grand|sub)[ -]?totals?$)"
_LABEL = rf"(?i)^{_WORD}(\s*[(\u2013\u2014-].*| (of|de) \d.*)?$"
_MENTION = rf"(?i)^{_WORD}\b|\b{_WORD}$"
_EVERY = rf"(?i)^[(<\[]?({_WORD}|all|\*)[)>\]]?$"
"""A cell that stands for all the values of its column."""
_FEWEST_LINES, _FEWEST_IMPRESSIONS = 5, 20
"""With fewer lines or impressions than these, sums may be equal by chance."""
_IS_TOTAL = "is a total of other rows"
_MAY_BE_TOTAL = (
    "is taken for a total of other rows, as it outweighs them; if it is none, fill its empty cells"
)
_HAS_NO_COUNTS = "has neither impressions nor clicks"
_COUNTS = ("impressions", "clicks")

_Step = tuple[Callable[[pl.DataFrame], pl.Expr], str]
"""A rule that picks from the lines that earlier rules have left, and the reason that they get."""


def set_apart(
    read: Callable[[], Iterator[Chunk]], clicks: str | None, impressions: str | None, decimal: str | None
) -> Iterator[Chunk]:
    """The chunks of one file, with the lines of totals in `Chunk.totals`. A report is read twice."""
    if clicks is None or impressions is None:
        yield from read()
        return
    lines, columns = [], None
    for rows in (chunk.rows for chunk in read()):
        if rows.height and clicks in rows.columns and impressions in rows.columns:
            others = (name for name in own_columns(rows) if name not in (clicks, impressions))
            columns = columns or [name for name in others if dimensions.is_dimension(rows[name])]
            lines.append(_outline(rows, columns, {"impressions": impressions, "clicks": clicks}, decimal))
    found = _totals(pl.concat(lines)) if lines else None
    for chunk in read():
        if found is None or found.is_empty():
            yield chunk
        else:
            marked = chunk.rows.join(found, on=LINE, maintain_order="left").select(MARKS)
            yield Chunk(chunk.rows.filter(~pl.col(LINE).is_in(found[LINE].implode())), chunk.broken, marked)


def _outline(
    rows: pl.DataFrame, columns: list[str], counts: dict[str, str], decimal: str | None
) -> pl.DataFrame:
    """Each line's counts, what it calls itself, and which of the dimensions `columns` it leaves open."""
    with suppress(InputError):  # Either mark gives sums that agree. Typing the rows asks which it is.
        decimal = decimal or numbers.decimal_mark(rows, [*counts.values()], counts.values())
    flat = (name for name in own_columns(rows) if not rows.schema[name].is_nested())
    named = [name for name in flat if name in columns or rows.schema[name] == pl.String]
    texts = rows.select(cells.text(cells.column(name), cells.NO_NUMBER) for name in named)
    own = [cells.column(name) for name in columns if name in texts.columns]
    never = pl.repeat(False, pl.len())

    def says(pattern: str) -> pl.Expr:
        return pl.any_horizontal(never, pl.all().str.contains(pattern)).fill_null(False)

    def places(marks: list[pl.Expr]) -> pl.Expr:
        """One number for each set of marked cells, and 0 for none."""
        bits = (mark.cast(pl.UInt64) * pl.lit(1 << place % 56, pl.UInt64) for place, mark in enumerate(marks))
        return pl.sum_horizontal(never.cast(pl.UInt64), *bits)

    parsed = {role: numbers.parse(cells.single(rows[name]), decimal or ".") for role, name in counts.items()}
    is_empty = [values.is_null() & ~wrong for values, wrong in parsed.values()]
    return texts.select(
        rows[LINE],
        *(values.fill_nan(0).fill_null(0).alias(role) for role, (values, _) in parsed.items()),
        (is_empty[0] & is_empty[1]).alias("has_no_counts"),
        is_sure=says(_SURELY),
        is_labelled=says(_LABEL),
        mentions=says(_MENTION),
        empty=places([cell.is_null() for cell in own]),
        open=places([cell.str.contains(_EVERY).fill_null(True) for cell in own]),
    )


def _totals(lines: pl.DataFrame) -> pl.DataFrame:
    """The LINE and REASON of each line that is no data."""
    levels: list[_Step] = [(partial(_whole_levels, marks), _IS_TOTAL) for marks in ("empty", "open")]
    steps: list[_Step] = [
        (lambda _: pl.col("has_no_counts"), _HAS_NO_COUNTS),
        *levels,
        (lambda _: _says_so(), _IS_TOTAL),
        *levels,  # The total of just a part, such as `Total: Display`, may have spoilt the sums.
        (lambda _: _equals_the_rest(), _IS_TOTAL),
        (lambda _: _outweighs_the_rest(), _MAY_BE_TOTAL),
    ]
    found = []
    is_at_an_end = (pl.col(LINE) == pl.col(LINE).min()) | (pl.col(LINE) == pl.col(LINE).max())
    for rule, reason in steps:
        lines = lines.with_columns(is_at_an_end=is_at_an_end & (pl.len() > _FEWEST_LINES))
        found.append(lines.filter(rule(lines)).select(LINE, pl.lit(reason).alias(REASON)))
        lines = lines.join(found[-1], on=LINE, how="anti", maintain_order="left")
    return pl.concat(found)


def _says_so() -> pl.Expr:
    """Picks the lines that call themselves totals, but not a search term "total" among other terms."""
    is_sure, is_alone = pl.col("is_sure"), pl.col("is_labelled").all().over("empty")
    is_outside = ((~is_sure).cum_sum() == 0) | ((~is_sure).cum_sum(reverse=True) == 0)
    return (is_sure & ((pl.col("empty") > 0) | is_outside)) | (is_alone & (pl.len() > pl.len().over("empty")))


def _whole_levels(marks: str, lines: pl.DataFrame) -> pl.Expr:
    """Picks whole levels of totals. With k levels, each is one part in k + 1 of the sum of all lines."""
    level = pl.when(pl.col(marks) > 0).then(2 * pl.col(marks)).otherwise(pl.col("mentions").cast(pl.UInt64))
    sums = lines.group_by(level.alias("level")).agg(pl.len(), pl.col(_COUNTS).sum())
    parts = pl.len().over(_COUNTS) + 1
    levels = sums.filter(pl.col("level") > 0, 2 * pl.col("len") < lines.height).filter(
        *(pl.col(name) * parts == lines[name].sum() for name in _COUNTS),
        pl.col("impressions") >= _FEWEST_IMPRESSIONS,
    )
    return level.is_in(levels["level"].implode())


def _equals_the_rest() -> pl.Expr:
    is_half = pl.all_horizontal(2 * pl.col(name) == pl.col(name).sum() for name in _COUNTS)
    return pl.col("is_at_an_end") & is_half & (pl.col("impressions") >= _FEWEST_IMPRESSIONS)


def _outweighs_the_rest() -> pl.Expr:
    """Picks a first or last line that outweighs the others, as a total does that includes deleted ads."""
    stands_out = (pl.col("open") > 0) & (pl.col("is_at_an_end").sum().over("open") == pl.len().over("open"))
    is_most = pl.all_horizontal(
        count >= count.sum() - count.sum().over("open") for count in map(pl.col, _COUNTS)
    )
    return stands_out & is_most & (pl.col("impressions") >= _FEWEST_IMPRESSIONS)
