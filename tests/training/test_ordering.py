"""The loss on the order within a visit, and when training keeps it."""

from datetime import timedelta
from itertools import combinations

import numpy as np
import polars as pl
import pytest
import torch
from scipy.special import expit

from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.schema import LABEL, TIME, WEIGHT
from clickgate.ingestion.sources.simulator import START
from clickgate.models.weights import load
from clickgate.objectives.metrics import grouped_auc
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks.fit import fit
from clickgate.training.networks.ordering import pair_slopes, visits_of
from clickgate.training.networks.rows import in_runs

COLUMNS = {"label": "click", "user": "user", "categorical": ["ad", "site"]}


def test_the_slopes_are_the_gradient_of_the_pairs_log_loss():
    visits, labels = torch.tensor([5, 5, 5, 7, 7, 0, 0, 9]), torch.tensor([1.0, 0, 0, 0, 1, 1, 0, 1])
    logits, weights = torch.linspace(-1, 2, 8, requires_grad=True), torch.linspace(0.5, 2, 8)
    loss = sum(
        torch.nn.functional.softplus((logits[j] - logits[i]) * (labels[i] - labels[j]))
        * weights[i]
        * weights[j]
        / ((visits == visits[i]).sum() - 1)
        for i, j in combinations(range(8), 2)
        if visits[i] == visits[j] != 0 and labels[i] != labels[j]
    )
    torch.testing.assert_close(
        pair_slopes(logits.detach(), labels, weights, visits), torch.autograd.grad(loss, logits)[0]
    )


def test_runs_keep_every_row_once_and_most_of_a_visit_together():
    random, visits = np.random.default_rng(0), np.arange(1_001) % 250
    order = in_runs(random.permutation(1_001), visits, random)
    assert sorted(order) == [*range(1_001)]
    assert (np.diff(visits[order]) == 0).mean() > 0.6


def test_rows_whose_features_could_tell_each_others_label_are_never_one_visit():
    settings = {"columns": COLUMNS | {"time": "time", "histories": {"seen": "ad"}}}
    schema = Config.model_validate(
        settings | {"entities": {"user": {"key": "user", "counts": {}}}}
    ).log_schema
    times = [START + timedelta(minutes=minutes) for minutes in (0, 59, 60, 0, 0, 0)]
    rows = pl.DataFrame(
        {"user": [*"aaaab", None], TIME: times, "seen": [["x"]] * 3 + [["x", "y"], ["x"], ["x"]]}
    )
    visits = visits_of([rows], schema)
    assert (visits[0] == visits[1], len({*visits}), visits[-1]) == (True, 5, 0)


def confounded(users, seed):
    """Keen users see more of the worse ads, so over all users all ads look about equally good."""
    random, user = np.random.default_rng(seed), np.arange(users).repeat(8)
    keenness, site = random.normal(0, 0.7, users)[user], random.integers(10, size=len(user))
    ad = np.clip(np.rint(4.5 + 2 * keenness + random.normal(0, 2.5, len(user))), 0, 9).astype(int)
    click = random.random(len(user)) < expit(-1 + keenness - 0.15 * ad + 0.03 * site)
    rows = pl.DataFrame({"user": user, "ad": ad, "site": site}).cast(pl.String)
    return rows.with_columns(
        pl.Series(LABEL, click, pl.Float32), pl.lit(START).alias(TIME), pl.lit(1.0).alias(WEIGHT)
    )


@pytest.mark.integration
def test_it_is_kept_where_it_orders_better_and_the_scores_stay_calibrated(tmp_path):
    config, later, found = Config.model_validate({"columns": COLUMNS}), confounded(20_000, 2), {}
    dataset = Dataset.write(
        tmp_path / "rows", config.log_schema, [confounded(12_000, 0)], [confounded(8_000, 1)]
    )
    for measure in ("auc", "grouped_auc"):
        facts = fit(dataset, override(config, {"gate": {"measure": measure}}), tmp_path / measure)
        scores = load(tmp_path / measure / DENSE_WEIGHTS_FILE).score(later)
        found[measure] = facts.get("ordering_loss"), grouped_auc(later[LABEL], scores, None, later["user"])
        assert scores.mean() == pytest.approx(later[LABEL].mean(), rel=0.03)
    assert [kept for kept, _ in found.values()] == [None, 1]
    assert found["grouped_auc"][1] > found["auc"][1] + 0.001
