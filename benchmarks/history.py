"""Attention over a history: its quality beside torch-rechub's DIN on three sets, and what it costs to score.

Quality is of pruned models at default settings, over three seeds. `cost` needs a quiet machine. `--cache`
keeps each run's scores. `uncounted` is KuaiRand without the user's counts, which distort AUC by user.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.harness import check, interleaved, options, report
from benchmarks.inputs import histories
from benchmarks.inputs.samples import Sample, sample
from benchmarks.objectives import mean_of, pruned, runs_of
from clickgate.config.loading import override
from clickgate.config.schema import LABEL, TIME
from clickgate.objectives.intervals import TWO_SIDED_95, Influence, auc_influence, grouped_auc_influence
from clickgate.objectives.metrics import auc, group_numbers
from clickgate.scoring.engines import onnx_session

OURS, WITHOUT, PEER = "clickgate", "without the history", "torch-rechub's DIN"
_LIST, _CANDIDATES, _LENGTH, _EMBEDDING_SIZE = "long_watch_seq", 200, 50, 16
_DECAYS = {
    "beauty": (1e-6, 1e-5),
    "kuairand": (1e-5, 1e-4, 1e-3),
    "uncounted": (1e-5,),
    "related": (1e-6, 1e-5),
}
"""The peer's weight decays. Its first seed chooses among them on the validation rows."""


def ours(data: Sample, seed: int) -> tuple[NDArray, str]:
    model, kept = pruned(data.dataset, override(data.config, {"seed": seed}))
    return model.score(data.test).astype(np.float32), kept


def peer(data: Sample) -> Callable[[int], tuple[NDArray, str]]:
    decays = list(_DECAYS[data.config.name])

    def run(seed: int) -> tuple[NDArray, str]:
        from benchmarks.peers.din import PeerDin

        din = PeerDin(data.dataset, _EMBEDDING_SIZE)
        _, model, chosen = max(((*din.fit(seed, decay), decay) for decay in decays), key=lambda run: run[0])
        decays[:] = [chosen]
        return din.scores(model, data.test), f"weight decay {chosen:g}"

    return run


def measures(data: Sample, scores: NDArray) -> dict[str, Influence]:
    labels = data.test[LABEL].to_numpy().astype(float)
    if data.config.name == "beauty":
        by_user = scores.reshape(-1, histories.CANDIDATES)
        hits = (by_user[:, 1:] >= by_user[:, :1]).sum(axis=1) < 10  # A tie counts against the true item.
        return {"hit rate at 10": Influence(hits.mean(), (hits - hits.mean()) / len(hits))}
    rows = labels, scores.astype(float), np.ones_like(labels)
    found = {"AUC": auc_influence(*rows)}
    if user := data.config.columns.user:
        found["AUC by user"] = grouped_auc_influence(*rows, group_numbers(data.test[user]))
        hours = data.test.select(pl.struct(user, pl.col(TIME).dt.truncate("1h")).hash()).to_series()
        found["AUC by user and hour"] = grouped_auc_influence(*rows, group_numbers(hours))
    return found


def quality(name: str, cache: Path, contenders: list[str]) -> dict[str, Any]:
    """Each contender's mean measures, and our lead with half its paired 95% interval."""
    if name == "kuairand":
        data, plain = histories.kuairand(cache, (_LIST,)), sample(name, cache)
    elif name == "uncounted":
        data, plain = histories.without_user_counts(histories.kuairand(cache, (_LIST,)), cache / name), None
    else:
        data, plain = (histories.beauty if name == "beauty" else histories.related_items)(cache / name), None
    trainers: dict[str, Callable[[int], tuple[NDArray, str]]] = {OURS: partial(ours, data), PEER: peer(data)}
    if plain:
        trainers[WITHOUT] = partial(ours, plain)
    users = group_numbers(data.test[user]) if (user := data.config.columns.user) else None
    found: dict[str, Any] = {}
    means: dict[str, dict[str, Influence]] = {}
    for contender in filter(trainers.__contains__, contenders):
        scores, notes = runs_of(data, contender, trainers[contender])
        by_seed = [measures(data, one) for one in scores]
        means[contender] = {key: mean_of([one[key] for one in by_seed]) for key in by_seed[0]}
        found[contender] = {"runs": notes}
        for key, own in means[contender].items():
            found[contender][key] = (
                f"{own.value:.4f} ({', '.join(f'{one[key].value:.4f}' for one in by_seed)})"
            )
            if contender != OURS and OURS in means:
                lead = (means[OURS][key] - own).estimate(users)
                found[contender][key] += f"; our lead is {lead.value:+.4f} ± {TWO_SIDED_95 * lead.error:.4f}"
    if histories.TRUTH in data.test.columns:
        found["true AUC"] = auc(data.test[LABEL], data.test[histories.TRUTH])
    return found


def cost(cache: Path) -> tuple[dict[str, float], dict[str, float]]:
    """The ratios, and the microseconds for one user's 200 candidates on KuaiRand.

    Our models get raw values, as `/rank` passes them. The peer gets its ids ready-made.
    """
    from benchmarks.peers.din import PeerDin

    data, plain = histories.kuairand(cache, (_LIST,)), sample("kuairand", cache)
    models = {name: pruned(one.dataset, one.config)[0] for name, one in ((OURS, data), (WITHOUT, plain))}
    own = [
        name for name, _ in data.dataset.schema.fields if data.dataset.schema.sources([name]) & {"video_id"}
    ]
    videos = data.test.unique("video_id", maintain_order=True).head(_CANDIDATES)[*own, "duration_ms"]
    users = data.test.filter(pl.col(_LIST).list.len() == _LENGTH).drop(videos.columns).head(50)
    requests = [
        user.to_dict(as_series=False) | videos.to_dict(as_series=False) for user in users.iter_slices(1)
    ]
    frames = [user.join(videos, how="cross") for user in users.iter_slices(1)]
    gap = np.abs(models[OURS].score_columns(requests[0], _CANDIDATES) - models[OURS].score(frames[0])).max()
    check(gap < 1e-5, "a shared history is scored otherwise than its copies")
    din = PeerDin(data.dataset, _EMBEDDING_SIZE)
    session = onnx_session(din.as_onnx(din.new_model(), din.inputs(frames[0])))
    feeds = [{name: ids.contiguous().numpy() for name, ids in din.inputs(frame).items()} for frame in frames]
    work: dict[str, Callable[[], object]] = {
        name: lambda model=model: [model.score_columns(one, _CANDIDATES) for one in requests]  # type: ignore[misc]
        for name, model in models.items()
    }
    work[PEER] = lambda: [session.run(None, feed) for feed in feeds]
    times = {name: spent / len(requests) * 1e6 for name, spent in interleaved(work, rounds=15).items()}
    return {"cost_of_history": times[OURS] / times[WITHOUT], "against_din": times[PEER] / times[OURS]}, times


def main() -> None:
    parser, parts, everyone = options(__doc__), (*_DECAYS, "cost"), [OURS, WITHOUT, PEER]
    parser.add_argument("--cache", type=Path, help="a folder for the samples and each run's scores")
    parser.add_argument("--only", choices=parts, action="append", help="run this part alone")
    parser.add_argument("--contender", choices=everyone, action="append", help="train this one alone")
    arguments, ratios, details = parser.parse_args(), dict[str, float](), dict[str, Any]()
    with tempfile.TemporaryDirectory() as scratch:
        cache = arguments.cache or Path(scratch)
        for part in arguments.only or parts:
            if part == "cost":
                ratios, details["microseconds for 200 candidates"] = cost(cache)
            else:
                details[part] = quality(part, cache, arguments.contender or everyone)
    report(ratios, details, as_json=arguments.json)


if __name__ == "__main__":
    main()
