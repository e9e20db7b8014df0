"""Next-day AUC when a log is replayed a day at a time, and what a routine retrain costs.

Each day the defaults train, judge and promote, and the champion scores the next day. So do two others:

    control    a dense model refitted on every row so far, for the epochs that the next one found best
    oldest     the dense model of the oldest 80% of the rows, with no catching up

Neither is pruned or gated. The `hourly` replays deliver an hour at a time, and score the next hour with the
champion as it was promoted that day, and with the update that `follow` has made of it. The `drift` replay
retrains once, after an alarm on the demo's logs.
All run in this process with a small MLP, so times are CPU seconds without the components' start.
"""

import itertools
import statistics
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from benchmarks import harness
from benchmarks.inputs.samples import sample
from benchmarks.inputs.stored_rows import as_stored
from clickgate.config import Config
from clickgate.config.loading import override, parse_config, preset_text
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT, Schema
from clickgate.features.store import FeatureStore
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.models import weights
from clickgate.objectives.metrics import auc
from clickgate.registry import deployments, updates, versions
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage import partitions
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.data.onset import record_onset
from clickgate.training.networks.fit import fit
from clickgate.workflows.following.jobs import Jobs
from clickgate.workflows.replaying import new_workspace, promote_if_passed, train_in_process
from clickgate.workflows.workspace import Workspace

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
SMALL = {"training": {"hidden": [32, 32]}}
SIMULATED_DAYS, SIMULATED_ROWS, JUDGED_ROWS = 30, 10_000, 50_000
DRIFT_A_DAY = 0.01
"""Each day this much more of the traffic comes from the simulator's shifted world."""


class Joined:
    """Features are joined as of each row's time, so a row's are the same on every day. They are looked up."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self._rows = rows

    def workers_for(self, schema: Schema) -> Workers:
        return HERE

    def join(self, frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
        names = [field.name for field in schema.store_fields]
        return (
            frame.join(self._rows.select(ID, *names), on=ID, how="left", maintain_order="left")
            if names
            else frame
        )


def store(workspace: Workspace, rows: pl.DataFrame) -> None:
    names = [field.name for field in workspace.config.log_schema.log_fields]
    partitions.append(workspace.storage, partitions.LOG, rows.select(ID, TIME, LABEL, WEIGHT, *names))


def auc_of(workspace: Workspace, name: str | None, rows: pl.DataFrame) -> float:
    model = versions.load_model(workspace.files, deployments.version_or_champion(workspace.ledger, name))
    return auc(rows[LABEL], model.score(rows))


def refitted(config: Config, rows: pl.DataFrame, later: pl.DataFrame, folder: Path) -> dict[str, float]:
    def dense(settings: Config, train: pl.DataFrame, validation: pl.DataFrame) -> tuple[float, int]:
        with tempfile.TemporaryDirectory(dir=folder) as name:
            out = Path(name)
            facts = fit(Dataset.write(out, config.log_schema, [train], [validation]), settings, out)
            return auc(later[LABEL], weights.load(out / DENSE_WEIGHTS_FILE).score(later)), int(
                facts["best_epoch"]
            )

    tenth = rows.height // 10
    oldest, epochs = dense(config, rows[: -2 * tenth], rows[-2 * tenth : -tenth])
    control, _ = dense(override(config, {"training": {"epochs": epochs}}), rows, rows[-tenth:])
    return {"control": control, "oldest": oldest}


def replay(
    config: Config, days: list[pl.DataFrame], judged: dict[int, pl.DataFrame], folder: Path
) -> dict[str, Any]:
    """`judged` holds, for some days' indices, the rows of the day after."""
    workspace, features = (
        new_workspace(config, folder / "workspace"),
        cast(FeatureStore, Joined(pl.concat(days))),
    )
    aucs: dict[int, dict[str, float]] = {}
    routine: list[tuple[bool, float]] = []
    full: list[bool] = []
    for index, rows in enumerate(days):
        store(workspace, rows)
        start = time.process_time()
        name = train_in_process(workspace, features)
        seconds, passed = time.process_time() - start, promote_if_passed(workspace, name)
        if continued := versions.get(workspace.ledger, name).manifest.lineage.continued:
            routine.append((passed, seconds))
        else:
            full.append(passed)
        if index in judged:
            others = refitted(config, pl.concat(days[: index + 1]), judged[index], folder)
            aucs[index + 1] = {"clickgate": auc_of(workspace, None, judged[index]), **others}
        harness.progress(
            f"Day {index + 1}: {continued=}, {passed=}, {seconds:.1f} s, {aucs.get(index + 1, '')}"
        )
    start = time.process_time()
    train_in_process(workspace, features, full=True)
    return {
        "mean next-day AUC": {
            arm: round(statistics.mean(day[arm] for day in aucs.values()), 5) for arm in aucs[max(aucs)]
        },
        "days judged": len(aucs),
        "routine retrains": {"run": len(routine), "passed": sum(passed for passed, _ in routine)},
        "full retrains": {"run": len(full), "passed": sum(full)},
        "seconds on the last day": {"routine": routine[-1][1], "full": time.process_time() - start},
    }


def hourly(config: Config, days: list[pl.DataFrame], folder: Path) -> dict[str, Any]:
    """The mean AUC of the next hour, weighted by its rows, from the third day on."""
    config = override(config, {"clock": "simulated", "promotion": {"approval": "automatic"}})
    workspace, features = new_workspace(config, folder), cast(FeatureStore, Joined(pl.concat(days)))
    jobs, found = Jobs(lambda *_: features), []
    for index, day in enumerate(days):
        for _, rows in day.group_by(pl.col(TIME).dt.truncate(HOUR), maintain_order=True):
            if index >= 2 and 0 < rows[LABEL].sum() < rows.height:
                champion = deployments.version_or_champion(workspace.ledger, None)
                served = updates.as_served(workspace.ledger, champion)
                both = (versions.load_model(workspace.files, one).score(rows) for one in (champion, served))
                found.append((rows.height, *(auc(rows[LABEL], scores) for scores in both)))
            workspace.storage.set_clock(rows[TIME][-1] + timedelta(seconds=1))
            store(workspace, rows)
            while jobs.learn(workspace):
                pass
        if index >= 1:
            promote_if_passed(workspace, train_in_process(workspace, features))
        while jobs.learn(workspace):
            pass
        harness.progress(f"Day {index + 1}: {jobs.note}")
    sizes, daily, followed = np.array(found).T
    gains, shares = followed - daily, sizes / sizes.sum()
    return {
        "daily": round(shares @ daily, 5),
        "follow": round(shares @ followed, 5),
        "the gain's standard error": round(float(np.linalg.norm(shares * (gains - shares @ gains))), 5),
        "hours": len(found),
    }


def with_new_ads_each_hour() -> tuple[Config, list[pl.DataFrame]]:
    """Five days of 48,000 rows. Four ads are launched each hour, and the ten newest get 5% of the rows."""
    config = override(parse_config(preset_text("demo")), {"entities": {}, **SMALL})
    raw = (Simulator(ads=12_000).impressions(START + day * DAY, DAY, 48_000) for day in range(5))
    return config, [as_stored(day, config.log_schema) for day in raw]


def kuairand_days(cache: Path) -> tuple[Config, list[pl.DataFrame]]:
    data = sample("kuairand", cache)
    rows = pl.concat([*data.dataset.frames("train"), *data.dataset.frames("validation"), data.test])
    config = override(parse_config(preset_text("kuairand")), SMALL)
    local_day = (pl.col(TIME) + 8 * HOUR).dt.date()  # the log is from UTC+8
    days = [day for _, day in rows.group_by(local_day, maintain_order=True)]
    if days[0].height < 1_000:  # the minutes before the first midnight
        days[:2] = [pl.concat(days[:2])]
    return config, days


def kuairand(cache: Path, folder: Path) -> dict[str, Any]:
    config, days = kuairand_days(cache)
    return replay(config, days[:-1], dict(enumerate(days[1:])), folder)


def slowly_drifting(schema: Schema, day: int, rows: int) -> pl.DataFrame:
    """A growing share of the rows comes from the shifted world."""
    shifted = round(rows * DRIFT_A_DAY * day)
    parts = [
        Simulator()
        .impressions(START + day * DAY, DAY, count, drift=drift)
        .with_columns(impression_id=f"{drift}" + pl.col("impression_id"))
        for count, drift in ((rows - shifted, False), (shifted, True))
        if count
    ]
    return as_stored(pl.concat(parts), schema).sort(TIME)


def simulated(folder: Path, every: int) -> dict[str, Any]:
    config = override(parse_config(preset_text("demo")), {"entities": {}, **SMALL})
    schema = config.log_schema
    days = [slowly_drifting(schema, day, SIMULATED_ROWS) for day in range(SIMULATED_DAYS)]
    chosen = range(SIMULATED_DAYS - 1, -1, -every)
    return replay(
        config, days, {day: slowly_drifting(schema, day + 1, JUDGED_ROWS) for day in chosen}, folder
    )


def drift(folder: Path, *, shifts: bool) -> dict[str, float]:
    """The demo's story, without its servers: two days, two calm hours, an alarm, and three more hours."""
    from clickgate.feature_repo.store import FeastStore
    from clickgate.ingestion.storing import ingest

    config, world, onset = override(parse_config(preset_text("demo")), SMALL), Simulator(), START + 50 * HOUR
    workspace, schema = new_workspace(config, folder / "workspace"), config.log_schema
    world.ads().write_parquet(folder / "ads.parquet")
    ingest(workspace.storage, workspace.config, [str(folder / "ads.parquet")], entity="ad")
    spans = ((START, 2 * DAY, 40_000), (onset - 2 * HOUR, 2 * HOUR, 10_000), (onset, 3 * HOUR, 27_000))
    for since, span, count in spans:
        store(
            workspace,
            as_stored(world.impressions(since, span, count, drift=shifts and since >= onset), schema),
        )
    features = FeastStore(workspace.storage, workspace.config)
    raw = world.impressions(onset + 3 * HOUR, 2 * HOUR, JUDGED_ROWS, drift=shifts)
    later = features.join(as_stored(raw, schema), schema)
    cut = {"split": {"validation": 0.1, "holdout": 0.1, "window": "3h"}, "training": {"catch_up": False}}
    names = {
        "no alarm": train_in_process(workspace, features),
        "cut at the onset": train_in_process(Workspace.of(workspace.root, override(config, cut)), features),
    }
    record_onset(workspace.ledger, onset)
    names["clickgate"] = train_in_process(workspace, features)
    found = {arm: round(auc_of(workspace, name, later), 5) for arm, name in names.items()}
    share = versions.get(workspace.ledger, names["clickgate"]).manifest.lineage.onsets[0].older_share
    return found | {"best possible": auc(raw["click"], raw[TRUE_PROBABILITY]), "older share": share}


def main() -> None:
    replays = ("kuairand", "simulated", "drift", "hourly")
    parser = harness.options(__doc__)
    parser.add_argument("--only", choices=replays, action="append", help="run this replay alone")
    parser.add_argument("--every", type=int, default=4, help="judge every n-th simulated day (default: 4)")
    parser.add_argument("--cache", type=Path, help="keep the joined KuaiRand sample here")
    options = parser.parse_args()
    details: dict[str, Any] = {}
    ratios = {}
    for name in options.only or replays:
        with tempfile.TemporaryDirectory() as root:
            folder = Path(root)
            if name == "drift":
                details["AUC after a shift"] = drift(folder / "shift", shifts=True)
                details["AUC after a false alarm"] = drift(folder / "calm", shifts=False)
                continue
            if name == "hourly":
                logs = {
                    "simulated": with_new_ads_each_hour(),
                    "kuairand": kuairand_days(options.cache or folder),
                }
                for (log, (config, days)), model in itertools.product(logs.items(), ("deepfwfm", "fm-ftrl")):
                    own = override(config, {"model": model})
                    details[f"next hour's AUC, {log}, {model}"] = hourly(own, days, folder / f"{log}-{model}")
                continue
            found = (
                kuairand(options.cache or folder, folder)
                if name == "kuairand"
                else simulated(folder, options.every)
            )
        details[name], seconds = found, found["seconds on the last day"]
        ratios[f"{name}: a full retrain's time over a routine one's"] = seconds["full"] / seconds["routine"]
    harness.report(ratios, details, as_json=options.json)


if __name__ == "__main__":
    main()
