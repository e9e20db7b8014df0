"""`init --entity`: a side table's key and columns."""

import numpy as np
import polars as pl
import pytest

import clickgate
from clickgate.errors import InputError
from clickgate.workflows.workspace import Workspace

RANDOM = np.random.default_rng(0)
ADS = pl.DataFrame(
    {
        "Ad ID": range(200),
        "brand": [f"b{number % 20}" for number in range(200)],
        "budget": RANDOM.random(200),
        "topics": [f"t{number % 7}|t{number % 5}" for number in range(200)],
        "site": "its own",
        "uploaded": [f"2025-01-{number % 28 + 1:02}" for number in range(200)],
        "last_time_ms": 1_650_000_000_000 + RANDOM.lognormal(15, 1, 200).astype(int),
        "length_time_ms": RANDOM.lognormal(15, 2, 200).astype(int),
    }
)


@pytest.fixture
def made(tmp_path):
    columns = {"click": 2, "ad_id": 200, "site": 5}
    log = pl.DataFrame({name: RANDOM.integers(size, size=2_000) for name, size in columns.items()})
    log.write_csv(tmp_path / "log.csv")

    def make(**tables):
        for name, table in tables.items():
            table.write_csv(tmp_path / f"{name}.csv")
        files = {name: tmp_path / f"{name}.csv" for name in tables}
        created = clickgate.init(tmp_path / "ws", source=tmp_path / "log.csv", entities=files)
        for name, file in files.items():
            assert clickgate.ingest(created.workspace, file, entity=name).rows == tables[name].height
        return Workspace.open(created.workspace).config, created.proposal

    return make


@pytest.mark.integration
def test_a_side_table_and_one_that_hangs_on_it_are_inferred_and_can_be_stored(made):
    brands = pl.DataFrame({"brand": [f"b{number}" for number in range(20)], "sector": ["food", "cars"] * 10})
    config, proposal = made(ad=ADS, maker=brands)
    ad, maker = config.entities["ad"], config.entities["maker"]
    assert (ad.key, ad.categorical, ad.multi) == ("ad_id", ("brand",), ("topics",))
    assert ad.numeric == ("budget", "length_time_ms")
    assert (maker.key, maker.categorical, config.columns.separator_of("topics")) == (
        "brand",
        ("sector",),
        "|",
    )
    assert set(proposal.left_out) == {"ad.site", "ad.uploaded", "ad.last_time_ms"}


@pytest.mark.integration
def test_a_side_table_on_the_key_that_is_counted_makes_one_entity_under_its_own_name(made):
    config, _ = made(video=ADS)
    assert list(config.entities) == ["video"]
    video = config.entities["video"]
    assert (video.key, video.categorical, video.counts is not None) == ("ad_id", ("brand",), True)


@pytest.mark.integration
def test_a_table_with_several_rows_a_key_needs_a_column_that_dates_them(made):
    twice = pl.concat([ADS, ADS.with_columns(brand=pl.lit("sold"))])
    with pytest.raises(InputError, match="Ad ID repeats"):
        made(ad=twice)
    config, _ = made(ad=twice.with_columns(valid_from=pl.Series(["2025-01-01"] * 200 + ["2025-06-01"] * 200)))
    assert config.entities["ad"].time == "valid_from"


def test_a_table_that_shares_no_column_or_no_key_with_the_log_is_refused(made):
    with pytest.raises(InputError, match="none of its columns"):
        made(ad=ADS.drop("Ad ID", "site"))
    with pytest.raises(InputError, match="no value of its Ad ID"):
        made(ad=ADS.with_columns(pl.col("Ad ID") + 1_000))


def test_a_list_of_the_logs_ids_is_a_history_and_a_list_of_other_small_numbers_is_not(made):
    def lists(values, separator):
        return [separator.join(map(str, RANDOM.integers(values, size=6))) for _ in range(200)]

    config, _ = made(
        ad=pl.DataFrame({"ad_id": range(200), "clicked": lists(200, "|"), "tags": lists(5, ",")})
    )
    assert (config.entities["ad"].histories, config.entities["ad"].multi) == ({"clicked": "ad_id"}, ("tags",))
    assert [config.columns.separator_of(name) for name in ("clicked", "tags")] == ["|", ","]
