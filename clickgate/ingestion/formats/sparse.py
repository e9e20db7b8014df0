"""Reads libsvm, libffm and Vowpal Wabbit text. They have no header, so their columns have fixed names.

label      every format
features   every format: the row's name:value pairs
qid        libsvm
field_N    libffm: the indices of field N;  field_N_value: the sum of their values
           libsvm-fields: the index and the value of the row's N-th pair
weight     Vowpal Wabbit's importance, or the weight in XGBoost's label:weight;  tag: Vowpal Wabbit's tag
"""

import re
from collections.abc import Iterator

import polars as pl

from clickgate.config.source import Format
from clickgate.errors import InputError
from clickgate.ingestion.values import limits
from clickgate.ingestion.values.chunks import LINE, REASON, TEXT, Chunk, Request

FEATURES = "features"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_OTHER_LABELS = r"^\s*(?:shared\s+|(?:\d+:[^\s|]+ +)+[^\s|]*)\|"
"""Matches the labels of Vowpal Wabbit's contextual bandits and cost-sensitive classes."""
SHAPE_CHARACTERS = 200
"""Only so much of a line is held against the shapes, so its last pair may be cut short."""
_NAMED_PAIRS = (
    rf"{_NUMBER}(?:\s+[^\W\d][^\s:,]*:{_NUMBER})(?:\s+[^\s:,]+:{_NUMBER})*"
    rf"(?:$|\s+#|\s*\S*$(?<=.{{{SHAPE_CHARACTERS}}}))"
)
SHAPES: dict[Format, str] = {
    "vw": rf"(?:{_NUMBER} +){{1,3}}[^\s|,;]*\s*\||(?:{_NUMBER}\s+)+\||(?:'\S*\s*)?\|\S* |{_OTHER_LABELS}",
    "libffm": rf"(?:{_NUMBER}[\s,]+)?\d+:\d+:{_NUMBER}[\s,]+\d+:\d+:|{_NUMBER}\s+\d+:\d+:{_NUMBER}$",
    "libsvm": rf"(?:{_NUMBER}[\s,]+)?(?:qid:\S+\s+)?\d+:{_NUMBER}(?:[\s,]+[^\s:,]+:|\s+#|$)|{_NAMED_PAIRS}",
}
_CHUNK_CELLS = 4_000_000
_SUMMED = "field_N_value adds up a field's different values; to keep them apart, list `features` as sparse"


def _read_libsvm(blocks: Iterator[pl.DataFrame], request: Request) -> Iterator[Chunk]:
    for chunk in _labelled(blocks, rf"(?:qid:\S+|[^\s:]+:{_NUMBER})", "label index:value ..."):
        rows, tokens = chunk.rows, pl.col(FEATURES)
        # XGBoost's label:weight looks like a row without a label, so a workspace must expect weights.
        is_weighted = rows[TEXT].str.contains(r"^\s*[+-]?[01](?:\.0*)?:").all() and rows.height
        if is_weighted and ("weight" in request.names or not request.names):
            parts = tokens.list.first().str.splitn(":", 2).struct.rename_fields(["label", "weight"])
            rows = rows.with_columns(parts.struct.unnest(), tokens.list.slice(1))
        qid = tokens.list.first().str.extract(r"^qid:(\S+)")
        yield Chunk(rows.with_columns(tokens.list.slice(qid.is_not_null().cast(int)), qid=qid), chunk.broken)


def _read_libsvm_fields(blocks: Iterator[pl.DataFrame], request: Request) -> Iterator[Chunk]:
    """Each row has one pair for each field, in their order. A shorter row would shift its fields unseen."""
    count, pairs = 0, pl.col(FEATURES)
    for chunk in _read_libsvm(blocks, request):
        count = count or min(max(chunk.rows[FEATURES].list.len().mode(), default=0), limits.COLUMNS // 2)
        reason = pl.when(pairs.list.len() != count).then(pl.lit(f"does not have {count} pairs, one a field"))
        rows, uneven, _ = Chunk.of(chunk.rows.with_columns(pl.lit(None, pl.String).alias(REASON)), reason)
        parts = (
            pairs.list.get(n)
            .str.splitn(":", 2)
            .struct.rename_fields([f"field_{n + 1}", f"field_{n + 1}_value"])
            for n in range(count)
        )
        yield Chunk(
            rows.with_columns(part.struct.unnest() for part in parts).drop(FEATURES),
            pl.concat([chunk.broken, uneven]).sort(LINE),
        )


def _read_libffm(blocks: Iterator[pl.DataFrame], request: Request) -> Iterator[Chunk]:
    fields = {match[1] for name in request.names if (match := re.fullmatch(r"field_(\d+)(_value)?", name))}
    for chunk in _labelled(blocks, rf"\d{{1,9}}:[^\s:]+:{_NUMBER}", "label field:index:value ..."):
        if FEATURES in request.names:
            yield chunk
            continue
        fields.update(chunk.rows[FEATURES].explode().drop_nulls().str.extract(r"^(\d+)").unique())
        if 2 * len(fields) > limits.COLUMNS:
            raise InputError(f"it has more fields than the limit of {limits.COLUMNS // 2:,}")
        yield Chunk(chunk.rows.clear().drop(FEATURES), chunk.broken)
        for part in chunk.rows.iter_slices(_CHUNK_CELLS // (2 * len(fields) + 1)):
            yield Chunk(_by_field(part, sorted(fields, key=int), request))


def _labelled(blocks: Iterator[pl.DataFrame], pair: str, shape: str) -> Iterator[Chunk]:
    content = (
        pl.col(TEXT).str.replace(r"(^|\s)#.*", "").str.replace_all(r",\s*(\d+:)", " ${1}").str.strip_chars()
    )
    body = pl.col(FEATURES).str.replace(r"^[^\s:]+(\s+|$)", "")
    wrong = pl.when(~body.str.contains(rf"^(?:{pair}(?:\s+|$))*$")).then(
        pl.lit(f"is not of the form `{shape}`")
    )
    for block in blocks:
        chunk = Chunk.of(block.with_columns(content.alias(FEATURES)).filter(pl.col(FEATURES) != ""), wrong)
        label = pl.col(FEATURES).str.extract(r"^([^\s:]+)(?:\s|$)")
        yield Chunk(chunk.rows.with_columns(body.str.extract_all(r"\S+"), label=label), chunk.broken)


def _by_field(rows: pl.DataFrame, fields: list[str], request: Request) -> pl.DataFrame:
    parts = pl.col(FEATURES).str.splitn(":", 3).struct.rename_fields(["field", "index", "value"])
    triples = rows.select(LINE, FEATURES).explode(FEATURES).select(LINE, parts.struct.unnest())
    groups, value = triples.partition_by("field", as_dict=True), pl.col("value").cast(pl.Float64)
    columns = []
    for field in fields:
        found = groups.get((field,), triples.clear()).group_by(LINE)
        sums = value.sum().alias(f"field_{field}_value")
        per_line = found.agg(pl.col("index").alias(f"field_{field}"), sums, differ=value.min() < value.max())
        if per_line["differ"].any():
            request.warn(_SUMMED)
        aligned = rows.select(LINE).join(per_line, on=LINE, how="left", maintain_order="left")
        columns += aligned.drop(LINE, "differ").get_columns()
    return rows.drop(FEATURES).hstack(columns)


def _read_vw(blocks: Iterator[pl.DataFrame], _: Request) -> Iterator[Chunk]:
    """`[label [importance [base]]] ['tag]|namespace[:scale] feature[:value] ... |...`"""
    # A tag either starts with a quote or touches the bar.
    numbers = r"(?:(?<label>[^\s|']+)\s+(?:(?<weight>[^\s|']+)\s+(?:[^\s|']+\s+)?)?)?"
    head, text = rf"^\s*{numbers}(?:'(?<a>[^|]*)|(?<b>[^\s|]*))\|", pl.col(TEXT)
    body = rf"^[^|]*(?:\|[^\s|:]*(?::{_NUMBER})?(?:\s+[^\s|:]*(?::[^\s|:]+)?)*)+$"
    other = "has a bandit's or a multi-class label, and only Vowpal Wabbit's simple labels can be read"
    shape = "is not of the form `label [importance] [tag]|namespace feature[:value] ...`"
    misshapen = pl.when(~(text.str.contains(head) & text.str.contains(body))).then(pl.lit(shape))
    wrong = pl.when(text.str.contains(_OTHER_LABELS)).then(pl.lit(other)).otherwise(misshapen)
    for block in blocks:
        chunk = Chunk.of(block.filter(text.str.contains(r"\S")), wrong)
        rows = chunk.rows.with_columns(text.str.extract_groups(head).struct.unnest())
        rows = rows.with_columns(pl.col("weight").fill_null("1"), tag=pl.coalesce("a", "b").str.strip_chars())
        rows = rows.drop("a", "b").join(_vw_features(chunk.rows), on=LINE, how="left", maintain_order="left")
        yield Chunk(rows, chunk.broken)


def _vw_features(rows: pl.DataFrame) -> pl.DataFrame:
    """Each row's pairs, named namespace^feature as in Vowpal Wabbit's audit. Nameless ones count from 0."""
    section, token = pl.col("section"), pl.col("token")
    sections = rows.select(LINE, section=pl.col(TEXT).str.split("|").list.slice(1)).explode("section")
    tokens = sections.select(
        LINE,
        number=pl.int_range(pl.len()),
        space=section.str.extract(r"^([^\s:]*)"),
        scale=section.str.extract(r"^[^\s:]*:(\S+)").cast(pl.Float64).fill_null(1),
        token=section.str.replace(r"^\S*", "").str.extract_all(r"\S+"),
    ).explode("token")
    if tokens["token"].str.starts_with(":").any():
        place = token.str.starts_with(":").cast(int).cum_sum().over("number") - 1
        tokens = tokens.with_columns(token.str.replace("^:", pl.format("{}:", place)))
    value = token.str.extract(r":(.*)").cast(pl.Float64, strict=False)
    name = (
        pl.when(value.is_null())
        .then(token.str.replace(":", "^", literal=True))
        .otherwise(token.str.extract(r"^([^:]*)"))
    )
    pair = pl.format("{}^{}:{}", "space", name, value.fill_null(1) * pl.col("scale"))
    return tokens.drop_nulls("token").select(LINE, pair.alias(FEATURES)).group_by(LINE).agg(FEATURES)


READERS = {
    "libsvm": _read_libsvm,
    "libsvm-fields": _read_libsvm_fields,
    "libffm": _read_libffm,
    "vw": _read_vw,
}
