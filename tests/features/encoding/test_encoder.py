import bisect
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clickgate.config.encoding import Encoding
from clickgate.config.schema import Columns, Field, Schema
from clickgate.errors import InputError
from clickgate.features.encoding import vocabulary
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.values.cells import TYPES, conform
from clickgate.runtime.native.hashing import hash_strings

FIELDS = (Field("n", "numeric"), Field("c", "categorical"), Field("m", "multi"))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

words = st.sampled_from(["a", "b", "007", "7", "twelve bytes", "thirteen byte", "é" * 20]) | st.text(
    max_size=30
)
numbers = st.sampled_from([0.0, 1.0, -1.0]) | st.floats(allow_nan=False, allow_infinity=False)
tables = st.lists(st.tuples(st.none() | numbers, st.none() | words, st.none() | st.lists(words, max_size=6)))


def frame_of(rows):
    return pl.DataFrame(rows, schema={name: TYPES[kind] for name, kind in FIELDS}, orient="row")


def fit(rows, **changes):
    return Encoder.fit(frame_of(rows).lazy(), FIELDS, Encoding(**changes))


def plain_hash(text):
    def mix(bits):
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ bits >> shift) * multiplier % 2**64
        return bits

    content = text.encode()
    hashed = mix(len(content) + 0x9E3779B97F4A7C15)
    for start in range(0, len(content), 8):
        hashed = mix(hashed ^ int.from_bytes(content[start : start + 8], "little"))
    return hashed


def test_hashes_never_change():
    pinned = [0xE220A8397B1DCDAF, 0x8CEA257DCEE6323F, 0x0FF38E25A4BBE462]
    assert hash_strings(pl.Series(["", "68fd1e64", "a longer catégorie"])).tolist() == pinned


@seeded
@given(st.lists(words))
def test_hash_follows_its_definition_at_every_length(texts):
    assert hash_strings(pl.Series(texts, dtype=pl.String)).tolist() == list(map(plain_hash, texts))


@seeded
@given(tables, tables, st.integers(1, 3))
def test_encoding_equals_a_dictionary_look_up(train, later, min_count):
    encoder = fit(train, min_count=min_count, max_values=4)
    edges, slots = encoder.to_tensors()["edges"].tolist(), len(encoder.slot_fields) - 2

    def look_up(field, value, seen):
        known = sorted((word for word, count in Counter(seen).items() if count >= min_count), key=plain_hash)
        return encoder.offsets[field] + (2 + known.index(value) if value in known else 0)

    singles = [c for _, c, _ in train if c is not None]
    several = [word for *_, m in train for word in (m or [])[-4:]]
    for (n, c, m), ids, values in zip(train + later, *encoder.encode(frame_of(train + later)), strict=True):
        assert ids[0] == (encoder.missing_ids[0] if n is None else 2 + bisect.bisect_left(edges, n))
        assert ids[1] == (encoder.missing_ids[1] if c is None else look_up(1, c, singles))
        expected = [look_up(2, word, several) for word in (m or [])[-slots:]] or [encoder.missing_ids[2]]
        assert ids[2:][values[2:] > 0].tolist() == expected
        assert values.sum() == pytest.approx(3) and (ids < encoder.offsets[encoder.slot_fields + 1]).all()


@seeded
@given(tables, st.integers(0, 9))
def test_slices_chunks_lists_and_a_stored_copy_all_encode_alike(rows, cut):
    encoder, frame = fit(rows, min_count=1), frame_of(rows)
    expected = encoder.encode(frame)
    pieces = pl.concat([frame[:cut], frame[cut:]], rechunk=False).select("m", "c", "n", other=pl.col("c"))
    np.testing.assert_equal(Encoder.from_tensors(FIELDS, encoder.to_tensors()).encode(pieces), expected)
    np.testing.assert_equal(encoder.encode(frame[cut:]).ids, expected.ids[cut:])
    np.testing.assert_equal(encoder.encode_columns(frame.to_dict(as_series=False), len(rows)), expected)


@pytest.mark.parametrize("buckets", [2, 16, 17, 32, 33, 128])
@pytest.mark.parametrize("spelling", ["{}", "a name of over twelve bytes, {}"])
def test_neighbouring_fields_with_the_same_values_keep_their_own_ids_across_tiles(buckets, spelling):
    random, kinds = np.random.default_rng(buckets), {"numeric": float, "categorical": spelling.format}
    fields = [Field(f"{kind}{size}", kind) for kind in kinds for size in (300, 2, 3_000)]
    sizes = [300, 2, 3_000] * 2

    def rows(count, beyond):
        drawn = (random.integers(-size // 4, size + beyond, count).tolist() for size in sizes)
        cells = (
            [kinds[f.kind](n) if n >= 0 else None for n in own] for f, own in zip(fields, drawn, strict=True)
        )
        return pl.DataFrame(list(cells), {name: TYPES[kind] for name, kind in fields}, orient="col")

    train, later = rows(9_000, 0), rows(1_003, 50)[3:]
    encoder = Encoder.fit(train.lazy(), fields, Encoding(min_count=1, buckets=buckets))
    edges, (ids, values) = encoder.to_tensors()["edges"].tolist(), encoder.encode(later)
    for place, (name, kind) in enumerate(fields):
        if kind == "numeric":
            own, edges = edges[: edges.index(np.inf)], edges[edges.index(np.inf) + 1 :]
            known = {cell: 2 + bisect.bisect_left(own, cell) for cell in later[name].drop_nulls()}
        else:
            known = {
                cell: n for n, cell in enumerate(sorted(set(train[name].drop_nulls()), key=plain_hash), 2)
            }
        expected = [1 if cell is None else known.get(cell, 0) for cell in later[name]]
        assert (ids[:, place] - encoder.offsets[place]).tolist() == expected
    assert (values == 1).all()
    np.testing.assert_equal(encoder.encode_columns(later.to_dict(as_series=False), later.height).ids, ids)
    singly = [encoder.encode_columns(row.to_dict(as_series=False), 1).ids[0] for row in later.iter_slices(1)]
    np.testing.assert_equal(singly, ids)


def test_a_single_cell_stands_for_every_row_and_an_absent_field_is_missing():
    encoder, names = fit([(1.0, "a", ["x", "y"]), (2.0, "b", ["x"])], min_count=1), ["a", "b", "z"] * 100
    expected = encoder.encode(frame_of([(None, name, ["y", "x"]) for name in names]))
    np.testing.assert_equal(encoder.encode_columns({"c": names, "m": [["y", "x"]]}, 300), expected)
    with pytest.raises(InputError, match="300 cells for 301 rows"):
        encoder.encode_columns({"c": names}, 301)


def test_cells_in_other_sequences_than_lists_encode_alike_and_a_wrong_type_is_an_error():
    rows = [(1.0, "é", ["x", "y"]), (2, "a long name, and not in ASCII: ü", None), (None, "", ["y"])]
    encoder = fit(rows, min_count=1)
    columns = dict(zip("ncm", zip(*rows, strict=True), strict=True))
    expected = encoder.encode(frame_of(rows))
    np.testing.assert_equal(encoder.encode_columns(columns, 3), expected)
    np.testing.assert_equal(encoder.encode_columns({n: list(c) for n, c in columns.items()}, 3), expected)
    for wrong in ({"c": [7]}, {"n": ["seven"]}, {"m": [[7]]}):
        with pytest.raises(TypeError):
            encoder.encode_columns(wrong, 1)


def test_seven_is_one_category_however_it_is_typed():
    schema, encoder = Schema(columns=Columns(label="y", categorical=("c",))), fit([(0.0, "7", None)] * 2)
    raws = [pl.DataFrame({"c": [seven]}) for seven in (7, 7.0, "7", " 7.0", "007")]
    ids = [encoder.encode(raw.select(conform(raw.schema, FIELDS, schema))).ids[0, 1] for raw in raws]
    assert ids == [encoder.offsets[1] + 2] * 4 + [encoder.unknown_ids[1]]


def test_a_column_of_another_type_is_refused_rather_than_read_raw():
    with pytest.raises(InputError, match="'c' of type String"):
        fit([]).encode(frame_of([(1.0, "7", None)]).cast({"c": pl.Int64}))


def test_a_dominant_number_leaves_the_other_buckets_to_the_rest():
    rows = [(float(max(i - 900, 0)), None, None) for i in range(1_001)]
    ids, _ = fit(rows, buckets=5).encode(frame_of(rows))
    assert np.bincount(ids[:, 0])[2:].tolist() == [901, 25, 25, 25, 25]


def test_the_papers_numbers_scale_one_embedding():
    rows = [(n, None, None) for n in (None, 0.0, 2.0, 3.0, 100.0, -100.0)]
    ids, values = fit(rows, numbers="log_squared").encode(frame_of(rows))
    assert ids[:, 0].tolist() == [1, 2, 2, 2, 2, 2]
    assert values[:, 0].tolist() == [1, 0, 2, 1, 21, -21]


def test_a_flood_of_rare_values_keeps_the_frequent_ones_and_the_quantiles(monkeypatch):
    monkeypatch.setattr(vocabulary, "_BATCH_ROWS", 1_000)
    monkeypatch.setattr(vocabulary, "_SAMPLED_NUMBERS", 2_000)
    rows = [(float(i), f"rare{i}" if i % 2 else f"frequent{i % 20}", None) for i in range(20_000)]
    encoder = fit(rows, max_categories=50, min_count=1, buckets=4)
    assert np.diff(encoder.offsets)[1] == 52
    assert encoder.unknown_counts(encoder.encode(frame_of(rows[::2])))["c"] == 0
    np.testing.assert_allclose(encoder.to_tensors()["edges"][:-1], [5_000, 10_000, 15_000], atol=800)


def test_ids_carry_over_to_a_grown_vocabulary():
    old, rows = [(1.0, "a", ["x"]), (2.0, "b", None)], [(1.0, "b", ["x"]), (2.0, "new", None)]
    before, after = fit(old, min_count=1), fit(old + rows, min_count=1)
    mapped = after.ids_in(before)[after.encode(frame_of(rows)).ids]
    expected = before.encode(frame_of(rows)).ids
    expected[1, 1] = -1
    np.testing.assert_array_equal(mapped, expected)
