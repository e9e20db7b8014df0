"""Raises an alert for the messages that Kafka's retention removed before they were read."""

from clickgate.config import Config
from clickgate.health.acting import webhook
from clickgate.health.acting.alerts import queue_for_webhook
from clickgate.health.readings import Alert
from clickgate.health.state import Event, load_state
from clickgate.ingestion.stored import topics
from clickgate.storage.stores import Storage


def announce(storage: Storage, config: Config) -> None:
    """Put each new loss into the timeline, and post it to the webhook."""
    ledger = storage.ledger
    if all(loss.is_announced for one in topics.positions(ledger, config) for loss in one.losses):
        return
    with ledger.lock("monitor"), ledger.lock("ingest"):
        positions = topics.positions(ledger, config)
        alerts = [
            Alert(
                kind="source", detail=loss.text(one.topic), version=None, start=loss.noticed, end=loss.noticed
            )
            for one in positions
            for loss in one.losses
            if not loss.is_announced
        ]
        events = (Event(time=alert.end, kind="alert", text=alert.detail) for alert in alerts)
        state = queue_for_webhook(load_state(ledger).with_events(*events), alerts, config.monitoring)
        with ledger.transaction() as connection:
            state.put(connection)
            for one in positions:
                losses = tuple(loss.model_copy(update={"is_announced": True}) for loss in one.losses)
                topics.keep(connection, one.model_copy(update={"losses": losses}))
    with ledger.lock("monitor"):
        webhook.deliver(ledger, config, load_state(ledger))
