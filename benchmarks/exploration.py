"""Whether exploration earns clicks, and whether its logs tell another order's click rate.

`loop` runs simulated days through the real service: ads arrive, the first of each reply is shown and perhaps
clicked, and a version is trained every night. `coverage` counts how often the estimate's interval holds the
truth, in simulations and on Hillstrom's e-mails.
"""

import http.client
import json
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

import clickgate
from benchmarks.harness import REAL_LOGS, check, options, progress, report
from clickgate.config import Config
from clickgate.feature_repo.store import FeastStore
from clickgate.health.experiment.off_policy import OffPolicy, Picks, estimate
from clickgate.ingestion.sources.simulator import START
from clickgate.labels.closing import label_due
from clickgate.labels.served import windows
from clickgate.labels.served.traffic import RETURNED, traffic_lock
from clickgate.registry import promotion
from clickgate.serving.bento import process
from clickgate.serving.worker.exploration import chances_of
from clickgate.storage import partitions
from clickgate.workflows import replaying
from clickgate.workflows.workspace import Workspace

POLICIES = ("none", "uniform", "explore")
_SEEDS, _SHARE, _DAYS, _REQUESTS = range(5), 0.1, 10, 2_000
_FIRST_ADS, _NEW_ADS, _SITES, _FIRST_ROWS = 10, 5, 5, 4_000
_DAY, _RUNS = timedelta(days=1), 200


class World:
    """Ads' logits have a standard deviation of 0.8. Five new ones arrive each day, and none leaves."""

    def __init__(self, seed: int) -> None:
        self.seed, random = seed, np.random.default_rng(seed)
        ads, sites = random.normal(-2.0, 0.8, _FIRST_ADS + _DAYS * _NEW_ADS), random.normal(0, 0.2, _SITES)
        self.rates = expit(sites[:, None] + ads)

    def first_log(self) -> pl.DataFrame:
        random = np.random.default_rng([self.seed, 0])
        sites, ads = (random.integers(count, size=_FIRST_ROWS) for count in (_SITES, _FIRST_ADS))
        clicks = random.random(_FIRST_ROWS) < self.rates[sites, ads]
        times = [START + _DAY * (row / _FIRST_ROWS) for row in range(_FIRST_ROWS)]
        return pl.DataFrame({"time": times, "site": sites, "ad": ads, "click": clicks.astype(int)})


class Client:
    def __init__(self, url: str) -> None:
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"))

    def post(self, route: str, body: object) -> Any:
        self._connection.request("POST", route, json.dumps(body).encode())
        reply = self._connection.getresponse()
        content = reply.read()
        check(reply.status == 200, f"{route} answered {content!r}")
        return json.loads(content)


def clicks_earned(world: World, policy: str, family: str, folder: Path) -> int:
    """`uniform` does not use the service's exploration: in the same share it sends one random candidate."""
    config = Config.model_validate(
        {
            "model": family,
            "clock": "simulated",
            "columns": {"label": "click", "time": "time", "item": "ad", "categorical": ["site", "ad"]},
            "split": {"validation": "2h", "holdout": "1h"},
            "monitoring": {"window": "1d"},
            "serving": {"explore": _SHARE * (policy == "explore")},
        }
    )
    workspace = replaying.new_workspace(config, folder)
    workspace.storage.set_clock(START + _DAY)
    world.first_log().write_parquet(folder / "first.parquet")
    clickgate.ingest(folder, folder / "first.parquet")
    version, clicks = _promote_a_new_version(workspace), 0
    with (
        tempfile.NamedTemporaryFile() as log,
        process.started(workspace.storage, config.serving, output=log.file) as server,
    ):
        process.require_ready(server, Path(log.name))
        for day in range(1, _DAYS + 1):
            clicks += _serve_a_day(workspace, Client(server.url), world, policy, day, version)
            if day < _DAYS:
                _store_the_day(workspace, day)
                version = _promote_a_new_version(workspace)
    return clicks


def _serve_a_day(
    workspace: Workspace, client: Client, world: World, policy: str, day: int, version: str
) -> int:
    while client.post("/rank", {"candidates": []})["version"] != version:
        time.sleep(0.05)
    random, ads = np.random.default_rng([world.seed, day]), _FIRST_ADS + day * _NEW_ADS
    every, shown, clicked = [{"ad": ad} for ad in range(ads)], [], []
    for number, (luck, noise, pick) in enumerate(random.random((_REQUESTS, 3))):
        site, when = number % _SITES, START + _DAY * (day + number / _REQUESTS)
        candidates = [every[int(pick * ads)]] if policy == "uniform" and noise < _SHARE else every
        body = {"context": {"site": site, "time": when.isoformat()}, "candidates": candidates, "top_k": 1}
        [first] = client.post("/rank", body)["candidates"]
        shown.append(first["impression_id"])
        clicked += shown[-1:] * bool(luck < world.rates[site, first["candidate"]["ad"]])
    client.post("/feedback", {"shown": shown, "clicked": clicked})
    while _logged(workspace) < day * _REQUESTS:
        time.sleep(0.2)
    return len(clicked)


def _logged(workspace: Workspace) -> int:
    scans = (
        partitions.scan(workspace.storage, p)
        for p in partitions.stored(workspace.ledger, partitions.PREDICTIONS)
    )
    return sum(
        s.select(pl.sum(RETURNED) if RETURNED in s.collect_schema() else pl.len()).collect().item()
        for s in scans
    )


def _store_the_day(workspace: Workspace, day: int) -> None:
    """As `monitor` does, without its reports."""
    storage, end = workspace.storage, START + (day + 1) * _DAY
    storage.set_clock(end + workspace.config.clicks.wait)
    with traffic_lock(storage):
        label_due(storage, workspace.config, storage.now())
        with storage.ledger.transaction() as connection:
            windows.advance(connection, end)


def _promote_a_new_version(workspace: Workspace) -> str:
    """An hour's rows are too few for the gate to pass anything, so every version is promoted over it."""
    name = replaying.train_in_process(workspace, FeastStore(workspace.storage, workspace.config))
    request = promotion.Request(name, actor="a benchmark", reason="a simulation", override=True)
    promotion.promote(workspace.storage, request, prove=lambda _: None)
    return name


def loop(family: str, seeds: list[int]) -> dict[str, Any]:
    earned: dict[str, list[int]] = {policy: [] for policy in POLICIES}
    for seed in seeds:
        for policy, clicks in earned.items():
            with tempfile.TemporaryDirectory() as folder:
                clicks.append(clicks_earned(World(seed), policy, family, Path(folder)))
            progress(f"Seed {seed}, {policy}: {clicks[-1]:,} clicks")
    return {policy: {"clicks": sum(clicks), "by seed": clicks} for policy, clicks in earned.items()}


def _drawn(random: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    return np.asarray((chances.cumsum(axis=1) > random.random((len(chances), 1))).argmax(axis=1))


def _picks(chances: np.ndarray, firsts: np.ndarray, drawn: np.ndarray) -> Picks:
    return Picks(chances[np.arange(len(firsts)), firsts], firsts == drawn)


def simulated_run(seed: int, requests: int = 20_000) -> tuple[OffPolicy, float, float]:
    """An estimate, the true click rate and the true lift. Two noisy models order 10 ads in 100 contexts.

    Each of 2,000 users has a level of their own, so their clicks are not independent.
    """
    random = np.random.default_rng(seed)
    logits, levels = random.normal(-3, 0.5, (100, 10)), random.normal(0, 0.7, 2_000)
    served, other = (expit(logits + random.normal(0, noise, logits.shape)) for noise in (0.3, 0.15))
    chances = np.array([chances_of(own, random.choice([0.0, 5, 100], 10)) for own in served])
    contexts, users = random.integers(100, size=requests), random.integers(2_000, size=requests)
    drawn = _drawn(random, chances[contexts])
    clicked = random.random(requests) < expit(logits[contexts, drawn] + levels[users])
    first, second = (
        _picks(chances[contexts], one.argmax(axis=1)[contexts], drawn) for one in (other, served)
    )
    ours, theirs = (
        expit(logits[range(100), one.argmax(axis=1)][:, None] + levels).mean() for one in (other, served)
    )
    return estimate(first, second, clicked.astype(float), users), ours, ours / theirs - 1


def hillstrom_runs() -> list[tuple[OffPolicy, float, float]]:
    """Each run draws 20,000 customers, and a mail for each as the service would, from the visit rates.

    The outcome is that of a real customer of the same kind who got that mail, so the file gives the truth.
    The served order sends the men's mail, and the other the women's to those who bought women's goods.
    """
    table = pl.read_csv(REAL_LOGS / "hillstrom" / "emails.csv.gz")
    mails, kinds = (table[name].rank("dense").to_numpy().astype(int) - 1 for name in ("segment", "womens"))
    visits, cells = table["visit"].to_numpy().astype(float), kinds * 3 + mails
    sizes = np.bincount(cells)
    rates, by_cell = (np.bincount(cells, visits) / sizes).reshape(2, 3), np.argsort(cells, kind="stable")
    chances = chances_of(np.bincount(mails, visits) / np.bincount(mails), np.full(3, np.inf))
    served, other, runs = np.array([0, 0]), np.array([0, 2]), []
    ours, theirs = (rates[kinds, one[kinds]].mean() for one in (other, served))
    for seed in range(_RUNS):
        random = np.random.default_rng(seed)
        own, each = random.choice(kinds, 20_000), np.tile(chances, (20_000, 1))
        drawn = _drawn(random, each)
        customers = by_cell[
            (sizes.cumsum() - sizes)[own * 3 + drawn] + random.integers(sizes[own * 3 + drawn])
        ]
        first, second = (_picks(each, one[own], drawn) for one in (other, served))
        runs.append((estimate(first, second, visits[customers], None), ours, ours / theirs - 1))
    return runs


def coverage(runs: list[tuple[OffPolicy, float, float]]) -> dict[str, float]:
    told = [(one.click_rate, one.lift, rate, lift) for one, rate, lift in runs if one.click_rate and one.lift]
    return {
        "runs that could tell": len(told),
        "click rate": float(np.mean([found.low <= true <= found.high for found, _, true, _ in told])),
        "lift": float(np.mean([found.low <= true <= found.high for _, found, _, true in told])),
    }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--only", choices=("loop", "coverage"), help="run this part alone")
    parser.add_argument("--model", default="deepfwfm", help="the family that the loop trains")
    parser.add_argument("--seed", type=int, action="append", help="run the loop for this seed alone")
    arguments, details = parser.parse_args(), dict[str, Any]()
    if arguments.only != "loop":
        details["coverage in simulations"] = coverage([*map(simulated_run, range(_RUNS))])
        details["coverage on Hillstrom"] = coverage(hillstrom_runs())
    if arguments.only != "coverage":
        details["loop"] = loop(arguments.model, arguments.seed or [*_SEEDS])
    report({}, details, as_json=arguments.json)


if __name__ == "__main__":
    main()
