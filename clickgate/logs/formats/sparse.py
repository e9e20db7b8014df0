"""libsvm, libffm and Vowpal Wabbit text. They have no header, so their columns have fixed names.

label      every format
features   every format: the row's name:value pairs
qid        libsvm
field_N    libffm: the indices of field N;  field_N_value: the sum of their values
weight     Vowpal Wabbit's importance;  tag: its tag
"""

import re
from collections.abc import Iterator

import polars as pl

from clickgate.errors import InputError
from clickgate.logs import limits
from clickgate.logs.formats.chunks import LINE, REASON, TEXT, Chunk, Request

FEATURES = "features"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_CHUNK_CELLS = 4_000_000
_BODY = "\x1fbody"


def read_libsvm(blocks: Iterator[pl.DataFrame], _: Request) -> Iterator[Chunk]:
    for chunk in _labelled(blocks, rf"(?:qid:\S+|[^\s:]+:{_NUMBER})", "label index:value ..."):
        body = pl.col(_BODY)
        rows = chunk.rows.with_columns(
            body.str.replace(r"^qid:\S+", "").str.extract_all(r"\S+").alias(FEATURES),
            qid=body.str.extract(r"^qid:(\S+)"),
        )
        yield Chunk(rows.drop(_BODY), chunk.broken)


def read_libffm(blocks: Iterator[pl.DataFrame], request: Request) -> Iterator[Chunk]:
    fields = {match[1] for name in request.names if (match := re.fullmatch(r"field_(\d+)(_value)?", name))}
    for chunk in _labelled(blocks, rf"\d{{1,9}}:[^\s:]+:{_NUMBER}", "label field:index:value ..."):
        rows = chunk.rows.with_columns(pl.col(_BODY).str.extract_all(r"\S+").alias(FEATURES)).drop(_BODY)
        if FEATURES in request.names:
            yield Chunk(rows, chunk.broken)
            continue
        fields.update(rows[FEATURES].explode().drop_nulls().str.extract(r"^(\d+)").unique())
        if 2 * len(fields) > limits.COLUMNS:
            raise InputError(f"it has more fields than the limit of {limits.COLUMNS // 2:,}")
        yield Chunk(rows.clear().drop(FEATURES), chunk.broken)
        for part in rows.iter_slices(_CHUNK_CELLS // (2 * len(fields) + 1)):
            yield Chunk(_by_field(part, sorted(fields, key=int)))


def _labelled(blocks: Iterator[pl.DataFrame], pair: str, shape: str) -> Iterator[Chunk]:
    for block in blocks:
        content = pl.col(TEXT).str.replace(r"(^|\s)#.*", "").str.strip_chars()
        lines = block.with_columns(content.alias(_BODY)).filter(pl.col(_BODY) != "")
        body = pl.col(_BODY).str.replace(r"^[^\s:]+(\s+|$)", "")
        wrong = ~body.str.contains(rf"^(?:{pair}(?:\s+|$))*$")
        yield Chunk.of(
            lines.with_columns(
                pl.coalesce(REASON, pl.when(wrong).then(pl.lit(f"is not of the form `{shape}`"))),
                body.alias(_BODY),
                label=pl.col(_BODY).str.extract(r"^([^\s:]+)(?:\s|$)"),
            )
        )


def _by_field(rows: pl.DataFrame, fields: list[str]) -> pl.DataFrame:
    parts = pl.col(FEATURES).str.splitn(":", 3).struct.rename_fields(["field", "index", "value"])
    triples = rows.select(LINE, FEATURES).explode(FEATURES).select(LINE, parts.struct.unnest())
    groups = triples.partition_by("field", as_dict=True)
    columns = []
    for field in fields:
        found = groups.get((field,), triples.clear()).group_by(LINE)
        per_line = found.agg(
            pl.col("index").alias(f"field_{field}"),
            pl.col("value").cast(pl.Float64).sum().alias(f"field_{field}_value"),
        )
        aligned = rows.select(LINE).join(per_line, on=LINE, how="left", maintain_order="left")
        columns += aligned.drop(LINE).get_columns()
    return rows.drop(FEATURES).hstack(columns)


def read_vw(blocks: Iterator[pl.DataFrame], _: Request) -> Iterator[Chunk]:
    """`[label [importance [base]]] ['tag]|namespace[:scale] feature[:value] ... |...`"""
    # A tag either starts with a quote or touches the bar.
    numbers = r"(?:(?<label>[^\s|']+)\s+(?:(?<weight>[^\s|']+)\s+(?:[^\s|']+\s+)?)?)?"
    head = rf"^\s*{numbers}(?:'(?<a>[^|]*)|(?<b>[^\s|]*))\|"
    scaled = rf"[^\s|:]*(?::{_NUMBER})?"
    body = rf"^[^|]*(?:\|{scaled}(?:\s+{scaled})*)+$"
    for block in blocks:
        text = pl.col(TEXT)
        wrong = ~(text.str.contains(head) & text.str.contains(body))
        shape = "is not of the form `label [importance] [tag]|namespace feature[:value] ...`"
        lines = block.filter(text.str.contains(r"\S"))
        chunk = Chunk.of(lines.with_columns(pl.coalesce(REASON, pl.when(wrong).then(pl.lit(shape)))))
        rows = chunk.rows.with_columns(text.str.extract_groups(head).struct.unnest())
        rows = rows.with_columns(pl.col("weight").fill_null("1"), tag=pl.coalesce("a", "b").str.strip_chars())
        rows = rows.drop("a", "b").join(_vw_features(chunk.rows), on=LINE, how="left", maintain_order="left")
        yield Chunk(rows, chunk.broken)


def _vw_features(rows: pl.DataFrame) -> pl.DataFrame:
    """Each feature is named namespace^feature, as Vowpal Wabbit's own audit names it."""
    section, token = pl.col("section"), pl.col("token")
    sections = rows.select(LINE, section=pl.col(TEXT).str.split("|").list.slice(1)).explode("section")
    tokens = sections.select(
        LINE,
        space=section.str.extract(r"^([^\s:]*)"),
        scale=section.str.extract(r"^[^\s:]*:(\S+)").cast(pl.Float64).fill_null(1),
        token=section.str.replace(r"^\S*", "").str.extract_all(r"\S+"),
    ).explode("token")
    value = token.str.extract(r":(.*)").cast(pl.Float64).fill_null(1) * pl.col("scale")
    pair = pl.format("{}^{}:{}", "space", token.str.extract(r"^([^:]*)"), value)
    return tokens.drop_nulls("token").select(LINE, pair.alias(FEATURES)).group_by(LINE).agg(FEATURES)
