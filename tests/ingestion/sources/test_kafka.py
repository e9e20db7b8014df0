"""Kafka as a source, through librdkafka's mock cluster."""

import json
import random
import subprocess
import time

import polars as pl
import pytest

from benchmarks.servers import kafka
from clickgate.config.loading import override
from clickgate.errors import ClickgateError, InputError
from clickgate.ingestion.stored import topics
from clickgate.runtime.children import clickgate_command
from clickgate.storage import partitions
from clickgate.workflows.ingesting import bad_rows, ingest, replay
from clickgate.workflows.status import status
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import impressions, new_workspace, stored
from tests.labels import world

pytestmark = pytest.mark.integration


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr("clickgate.integrations.kafka.client.PATIENCE_SECONDS", 3.0)
    with kafka.running(shown=3, events=3) as running:
        yield running


def one_topic(cluster, root, **settings):
    return new_workspace(
        root, source={"kafka": {"servers": cluster.servers, "impressions": "shown"}}, **settings
    )


def two_topics(cluster, root):
    source = {"kafka": {"servers": cluster.servers, "impressions": "shown", "events": "events"}}
    return world.workspace_at(root, {"separate": False}, source=source)


def rows(count=60, first=0):
    return pl.DataFrame(impressions(count, first))


def test_messages_are_stored_as_the_same_rows_in_a_file_are_and_each_counts_once(cluster, tmp_path):
    workspace, other = one_topic(cluster, tmp_path / "kafka"), new_workspace(tmp_path / "file")
    rows(90).write_ndjson(tmp_path / "log.jsonl")
    ingest(other, tmp_path / "log.jsonl")
    cluster.send("shown", rows(60))
    assert ingest(workspace).rows == 60
    assert not ingest(workspace).batches
    cluster.send("shown", rows(40, first=50))  # A producer's retry sends some again.
    report = ingest(workspace)
    assert (report.rows, report.duplicates) == (30, 10)
    assert stored(workspace).sort("_id").equals(stored(other).sort("_id"))
    assert "had a lag of 0" in status(workspace).kafka[0]


def test_bad_messages_are_quarantined_with_their_place_and_stop_nothing(cluster, tmp_path):
    workspace, good = one_topic(cluster, tmp_path), rows(10).write_ndjson().encode().splitlines()
    wrong_label = json.dumps(json.loads(good[0]) | {"impression_id": "other", "click": "perhaps"}).encode()
    bad = [b"{broken", b"\x00\x00\x00\x00\x01avro\xff", None, b"[1, 2]", b'"text"', wrong_label]
    bad.append(good[0].replace(b'"user_id":"', b'"user_id":"\xf6'))
    pretty = json.dumps(json.loads(good[9]) | {"city": "K\ufffdln"}, indent=2, ensure_ascii=False).encode()
    cluster.send("shown", [*good[:5], *bad, *good[5:9], pretty], partition=1)
    report = ingest(workspace)
    assert (report.rows, report.quarantined) == (10, len(bad))
    batch = report.batches[0].id
    places = [f"topic shown, partition 1, offset {offset}" for offset in range(5, 12)]
    assert [row["reason"].partition(":")[0] for row in bad_rows(workspace, batch).rows] == places
    replay(workspace, batch)
    assert [row["reason"].partition(":")[0] for row in bad_rows(workspace, batch).rows] == places
    cluster.send("shown", bad[:2])
    assert ingest(workspace).rows == 0
    cluster.send("shown", rows(5, first=10))
    assert (ingest(workspace).rows, stored(workspace).height) == (5, 15)


def test_clicks_from_a_second_topic_are_joined(cluster, tmp_path, without_checks):
    workspace, (shown, clicks) = two_topics(cluster, tmp_path), world.simulate()
    for hour in range(0, 8, 2):
        cluster.send("shown", world.hours(shown, hour, hour + 2))
        cluster.send("events", world.hours(clicks, hour, hour + 2))
        ingest(workspace)
    world.assert_joined(workspace, shown, clicks)


@pytest.mark.parametrize("fault", ["silent", "unreachable"])
def test_a_partition_that_is_behind_turns_no_click_into_a_non_click(cluster, tmp_path, without_checks, fault):
    workspace, (shown, clicks) = two_topics(cluster, tmp_path), world.simulate(per_hour=900)
    expected, late = world.reference(shown, clicks)[0], world.hours(clicks, 2, 9)
    cluster.send("shown", shown, partition=0)
    cluster.send("events", world.hours(clicks, 0, 2))
    ingest(workspace)
    for number in range(2 if fault == "silent" else 3):
        cluster.send("events", late.gather_every(3, number), partition=number)
    if fault == "unreachable":
        cluster.drop(3)
    report, labels = ingest(workspace), world.labels(workspace)
    assert 0 < len(labels) < 2 * 900
    assert labels.items() <= expected.items()
    assert any("Partition 2 of the Kafka topic events" in warning for warning in report.warnings)
    if fault == "silent":
        cluster.send("events", late.gather_every(3, 2), partition=2)
    else:
        cluster.restore(3)
    assert not any("Kafka" in warning for warning in ingest(workspace).warnings)
    world.assert_joined(workspace, shown, clicks)


def test_an_event_names_a_further_objective(cluster, tmp_path, without_checks):
    source = {"kafka": {"servers": cluster.servers, "impressions": "shown", "events": "events"}}
    workspace = new_workspace(
        tmp_path, source=source, objectives={"bought": {"after": "click", "wait": "7d"}}
    )
    cluster.send("shown", rows(30))
    events = rows(30).filter(click=1).select("impression_id", "time", event=pl.lit("bought"))
    cluster.send("events", pl.concat([events[:4], events[4:5].with_columns(event=pl.lit("sold"))]))
    report = ingest(workspace)
    assert (stored(workspace).height, stored(workspace, partitions.events("bought")).height) == (30, 4)
    [bad] = (bad_rows(workspace, batch.id).rows for batch in report.batches if batch.quarantined)
    assert "'sold' is neither click nor bought" in bad[0]["reason"]


def test_a_person_can_say_that_a_silent_partition_is_no_longer_used(cluster, tmp_path, without_checks):
    workspace, (shown, clicks) = two_topics(cluster, tmp_path), world.simulate()
    cluster.send("shown", world.hours(shown, 0, 4))
    cluster.send("events", world.hours(clicks, 0, 1))
    cluster.send("events", world.hours(clicks, 1, 4), partition=0)
    ingest(workspace)
    assert len(world.labels(workspace)) < 300
    ingest(workspace, clicks_complete=True)
    cluster.send("shown", world.hours(shown, 4, 9))
    cluster.send("events", world.hours(clicks, 4, 9), partition=0)
    ingest(workspace)
    assert world.labels(workspace).items() >= world.reference(shown, clicks)[0].items()


def test_offsets_that_retention_has_removed_raise_one_alert(cluster, tmp_path, without_checks):
    workspace = one_topic(cluster, tmp_path)
    cluster.send("shown", rows(10), partition=0)
    ingest(workspace)
    cluster.send("shown", rows(200, first=10).with_columns(padding=pl.lit("x" * 50_000)), partition=0)
    report = ingest(workspace)
    assert 0 < report.rows < 200
    lost = f"removed offsets 10 to {209 - report.rows} of partition 0 of the Kafka topic shown"
    assert any(lost in warning for warning in report.warnings)
    assert any(lost in line for line in status(workspace).kafka)
    [loss] = topics.position(workspace.ledger, "shown").losses
    assert loss.is_announced


def test_faults_of_the_connection_name_their_cause_and_no_secret(cluster, tmp_path, monkeypatch):
    def with_kafka(**changes):
        return Workspace.of(tmp_path, override(workspace.config, {"source": {"kafka": changes}}))

    workspace = one_topic(cluster, tmp_path)
    with pytest.raises(InputError, match=r'No such configuration property: "sasl.pasword"'):
        ingest(with_kafka(options={"sasl.pasword": "x"}))
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN", "sasl.username": "ads"}
    with pytest.raises(InputError, match="KAFKA_PASSWORD"):
        ingest(with_kafka(options=login | {"sasl.password": "${KAFKA_PASSWORD}"}))
    monkeypatch.setenv("KAFKA_PASSWORD", "hunter2")
    with pytest.raises(ClickgateError, match=r"Kafka does not answer.*SASL") as refusal:
        ingest(with_kafka(options=login | {"sasl.password": "${KAFKA_PASSWORD}"}))
    assert "hunter2" not in str(refusal.value)


def test_doctor_shows_the_lag(cluster, tmp_path, cli):
    workspace = one_topic(cluster, tmp_path)
    cluster.send("shown", rows(42))
    assert "42" in next(
        line for line in cli("-C", workspace.root, "doctor").stdout.splitlines() if "shown" in line
    )


@pytest.mark.slow
def test_twenty_kills_and_a_dropped_broker_leave_just_the_rows_that_were_produced(cluster, tmp_path):
    # Without ids nothing is taken for a duplicate, so only the offsets keep a message from counting twice.
    workspace, chance, sent = one_topic(cluster, tmp_path, columns={"id": None}), random.Random(0), 0
    command = clickgate_command("-C", workspace.root, "ingest")

    def produce():
        nonlocal sent
        numbers = pl.int_range(sent, sent + 1_000)
        cluster.send(
            "shown",
            rows(1_000).with_columns(views=numbers, time=pl.first("time") + pl.duration(seconds=numbers)),
        )
        sent += 1_000

    seconds, kills, after_the_commit = 2.0, 0, 0
    while kills < 20:
        produce()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert any("Ingesting the Kafka topic" in line for line in process.stderr)
            time.sleep(seconds * chance.uniform(0.8, 1.2))
            if kills == 10:
                cluster.drop(2)
                cluster.lead("shown", 1, 1)
            process.kill()
        has_committed = sum(one.rows for one in partitions.stored(workspace.ledger, partitions.LOG)) >= sent
        seconds *= 0.85 if has_committed else 1.25  # The kills gather around the commit.
        kills += process.returncode < 0
        after_the_commit += process.returncode < 0 and has_committed
    subprocess.run(command, check=True)
    assert 0 < after_the_commit < 20
    assert sorted(stored(workspace)["views"]) == list(range(sent))
