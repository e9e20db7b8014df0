"""However impressions and clicks are delivered, by file or through the service, the labels are the same."""

import random
from datetime import timedelta
from types import SimpleNamespace

import polars as pl
import pytest

from clickgate.labels import scope, state
from tests.ingestion.files import START
from tests.labels.world import HOUR, WAIT, close, labels, send, simulate, workspace_at
from tests.serving import rig

HOURS = 4
CLICK, SHOWN = 1, 0


def plain_labels(impressions, events, shown):
    """A file's impression was shown, and a served one if anything was heard of it or the setting says so."""
    found = {}
    for name, time, is_served in impressions.select("impression_id", "time", "is_served").rows():
        own = [event for event in events if event.name == name]
        if own or not is_served or shown == "predicted":
            found[name] = int(any(e.kind == CLICK and (e.time is None or e.time <= time + WAIT) for e in own))
    return found


def happenings(seed):
    """Most served impressions are shown. Their senders leave out the time of a tenth of the events."""
    chance, (impressions, clicks) = random.Random(seed), simulate(HOURS, seed, per_hour=120)
    impressions = impressions.with_columns(
        is_served=pl.Series([chance.random() < 0.6 for _ in impressions[:, 0]])
    )
    served = dict(impressions.filter("is_served").select("impression_id", "time").rows())
    listed = [(name, time, CLICK) for name, time in clicks.rows()]
    listed += [(name, time, SHOWN) for name, time in served.items() if chance.random() < 0.8]
    events = [
        SimpleNamespace(name=name, kind=kind, at=time, time=None if chance.random() < 0.1 else time)
        for name, time, kind in listed
    ]
    return impressions, sorted(events, key=lambda event: event.at)


def pieces(items, chance, count):
    """Runs that follow each other or hands that are dealt at random, and one of them twice."""
    if chance.random() < 0.5:
        items = chance.sample(items, len(items))
    cuts = [0, *sorted(chance.sample(range(5, len(items) - 5, 5), count - 1)), len(items)]
    found = [items[cuts[n] : cuts[n + 1]] for n in range(count)]
    return [*found, chance.choice(found)]


def deliveries(workspace, client, impressions, events, chance):
    """Each is the time from which it can be made, and a function that makes it."""

    def predict(rows):
        client.post("/predict", json={"rows": rig.as_json(rows)}).raise_for_status()
        client.server.log.flush()

    def post(some):
        for event in some:
            body = {"clicked" if event.kind == CLICK else "shown": [event.name]}
            body |= {"time": event.time.isoformat()} if event.time else {}
            client.post("/feedback", json=body).raise_for_status()

    def as_file(some):
        rows = [{"impression_id": e.name, "click_time": e.time, "clicked": e.kind} for e in some if e.time]
        assert not send(workspace, pl.DataFrame(rows)).refused
        untimed = [event for event in some if not event.time]
        body = {
            key: [e.name for e in untimed if e.kind == kind] for key, kind in (("shown", 0), ("clicked", 1))
        }
        client.post("/feedback", json=body).raise_for_status()

    for is_served, deliver in ((True, predict), (False, lambda rows: send(workspace, rows))):
        own = impressions.filter(pl.col("is_served") == is_served).drop("is_served")
        for places in pieces(list(range(own.height)), chance, 3):
            yield own[places]["time"].max(), lambda rows=own[places], deliver=deliver: deliver(rows)
    for some in pieces(events, chance, 5):
        # One call has one time, so a large piece goes as a file.
        deliver = post if len(some) < 60 else as_file
        yield max(event.at for event in some), lambda some=some, deliver=deliver: deliver(some)


@pytest.mark.integration
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 16))])
def test_any_order_splitting_delay_and_repetition_stores_the_plain_labels(tmp_path, unchecked, seed):
    chance, (impressions, events) = random.Random(seed), happenings(seed)
    shown = "predicted" if seed % 3 == 1 else "reported"
    workspace = workspace_at(tmp_path, {"shown": shown}, clock="simulated")
    workspace.storage.set_clock(START)
    known = pl.DataFrame({"price": [1.0, 2.0], "user_id": ["u1", "u2"]})
    rig.deploy(workspace, champion=rig.add_version(workspace, known)[0])
    world = SimpleNamespace(workspace=workspace)

    with rig.serving(workspace) as client:
        delayed = [
            (earliest + chance.choice([0, 0, 1, 3, 30]) * chance.random() * HOUR, deliver)
            for earliest, deliver in deliveries(workspace, client, impressions, events, chance)
        ]
        for time, deliver in sorted(delayed, key=lambda delivery: delivery[0]):
            workspace.storage.set_clock(time)
            if chance.random() < 0.6:
                close(world, at=time)
            deliver()
    # Files' impressions wait until the clicks have passed them, which this row shows.
    end = workspace.now() + timedelta(hours=2)
    send(workspace, pl.DataFrame({"impression_id": ["later"], "click_time": [end], "clicked": [0]}))
    close(world, at=end)

    assert labels(workspace) == plain_labels(impressions, events, shown)
    assert not any(state.load(one).waiting for one in scope.every(workspace.storage, workspace.config))
