"""Three sets whose rows hold a history: Amazon Beauty, KuaiRand, and a simulated one with a known truth."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import REAL_LOGS, check
from benchmarks.inputs.samples import Sample, sample
from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT, Columns
from clickgate.ingestion.sources.simulator import START
from clickgate.training.data.dataset import Dataset
from clickgate.training.data.shards import SHARD_ROWS

TRUTH = "true_probability"
CANDIDATES = 100
"""Beauty's test rows come in runs of so many: a user's last item, and then the random ones."""
_LONGEST, _NEGATIVES = 50, 3
_ITEMS, _GROUPS, _SEEN, _RATES = 500, 50, 30, (0.05, 0.6)


def beauty(folder: Path) -> Sample:
    """Each user's last item tests, the one before validates, and the others train, as in S3-Rec.

    An item comes with the user's 50 before it. Negatives are drawn from the items that the user never had.
    """
    check((REAL_LOGS / "amazon").is_dir(), f"amazon is not in {REAL_LOGS}")
    reviews = pl.read_csv(REAL_LOGS / "amazon" / "beauty.csv.gz").sort("user_id", "step")
    items = pl.read_csv(REAL_LOGS / "amazon" / "beauty_items.csv.gz", infer_schema=False)
    random, every = np.random.default_rng(0), items["item_id"].cast(pl.Int64).to_numpy()
    step, own = pl.col("step"), pl.col("item_id")
    steps = reviews.with_columns(
        had=own.over("user_id", mapping_strategy="join"), left=step.max().over("user_id") - step
    ).filter(step > 0)

    def with_negatives(positives: pl.DataFrame, count: int) -> pl.DataFrame:
        drawn = pl.Series(random.choice(every, (positives.height, 2 * count + 10))).arr.to_list()
        others = pl.col("drawn").list.unique(maintain_order=True).list.set_difference("had").list.head(count)
        rows = positives.with_columns(drawn=drawn).select(
            pl.col("user_id").cast(pl.String),
            before=pl.col("had").list.head(step).list.tail(_LONGEST).cast(pl.List(pl.String)),
            item_id=pl.concat_list(own, others).cast(pl.List(pl.String)),
            bought=pl.lit([1] + [0] * count),
        )
        described = items.with_columns(pl.col("attributes").str.split(","))
        rows = rows.explode("item_id", "bought").join(described, "item_id", "left", maintain_order="left")
        return _as_stored(rows, "bought")

    columns = Columns(
        label="bought", categorical=("item_id",), multi=("attributes",), histories={"before": "item_id"}
    )
    # Without times, the order of the rows is none of the users'.
    train = with_negatives(steps.filter(pl.col("left") > 1), _NEGATIVES).sample(
        fraction=1, shuffle=True, seed=0
    )
    validation = with_negatives(steps.filter(left=1), _NEGATIVES)
    test = with_negatives(steps.filter(left=0), CANDIDATES - 1)
    return _sample(Config(name="beauty", columns=columns), folder, train, validation, test)


def related_items(folder: Path, rows: int = 300_000) -> Sample:
    """500 items fall into 50 hidden groups. A click is likely only if one of the 30 seen is in the item's."""
    random = np.random.default_rng(0)
    item, is_related = random.integers(_ITEMS, size=rows), random.random(rows) < 0.5
    groups = (item[:, None] + random.integers(1, _GROUPS, (rows, _SEEN))) % _GROUPS
    groups[is_related, random.integers(_SEEN, size=is_related.sum())] = item[is_related] % _GROUPS
    seen = groups + _GROUPS * random.integers(_ITEMS // _GROUPS, size=groups.shape)
    truth = np.where(is_related, _RATES[1], _RATES[0])
    frame = pl.DataFrame({"item": item, "seen": seen, "click": random.random(rows) < truth, TRUTH: truth})
    frame = _as_stored(frame.cast({"item": pl.String, "seen": pl.List(pl.String)}), "click")
    config = Config(
        name="related", columns=Columns(label="click", categorical=("item",), histories={"seen": "item"})
    )
    tenth = rows // 10
    return _sample(config, folder, frame[: -2 * tenth], frame[-2 * tenth : -tenth], frame[-tenth:])


def kuairand(cache: Path, lists: tuple[str, ...]) -> Sample:
    """The preset's sample, with these lists of `history.csv.gz` as histories of `video_id`."""
    plain = sample("kuairand", cache)
    table = pl.read_csv(REAL_LOGS / "kuairand" / "history.csv.gz", infer_schema=False).select(
        "user_id", *(pl.col(name).replace("", None).str.split(",") for name in lists)
    )
    entity = {"key": "user_id", "histories": dict.fromkeys(lists, "video_id")}
    parts = plain.dataset.scan("train").collect(), plain.dataset.scan("validation").collect(), plain.test
    return _sample(
        override(plain.config, {"entities": {"past": entity}}),
        cache / "-".join(["kuairand", *lists]),
        *(rows.join(table, "user_id", "left", maintain_order="left") for rows in parts),
    )


def without_user_counts(data: Sample, folder: Path) -> Sample:
    config = override(data.config, {"name": folder.name, "entities": {"user": {"counts": None}}})
    train, validation = data.dataset.scan("train").collect(), data.dataset.scan("validation").collect()
    return _sample(config, folder, train, validation, data.test)


def _as_stored(rows: pl.DataFrame, label: str) -> pl.DataFrame:
    return rows.with_columns(
        pl.int_range(pl.len()).cast(pl.String).alias(ID),
        pl.lit(START).alias(TIME),
        pl.col(label).cast(pl.Float32).alias(LABEL),
        pl.lit(1, pl.Float32).alias(WEIGHT),
    ).drop(label)


def _sample(
    config: Config, folder: Path, train: pl.DataFrame, validation: pl.DataFrame, test: pl.DataFrame
) -> Sample:
    dataset = Dataset.write(folder, config.log_schema, train.iter_slices(SHARD_ROWS), [validation])
    return Sample(config, dataset, test)
