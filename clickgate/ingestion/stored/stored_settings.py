"""Records the settings under which stored rows were read, and refuses to use the rows under others."""

from collections.abc import Collection, Mapping
from typing import Any

from clickgate.config import Config
from clickgate.config.changes import nested
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.ingestion import upgrades
from clickgate.ingestion.upgrades import ANOTHER_COLUMN, Settings
from clickgate.objectives import objectives_of
from clickgate.storage import extents, records
from clickgate.storage.ledger import Ledger, Transaction
from clickgate.storage.partitions import follows_impressions
from clickgate.storage.stores import Storage

SPELLINGS = ("source.time_format", "source.decimal", "columns.multi_separator")
"""Where one of these is null, rows were stored only if they could be read in one way alone."""
_UNUSED_WHEN_NULL = (*SPELLINGS, "source.time_zone", "clicks.negative_rate")
HALF_DONE = "partly redefined"
"""Stands for a setting's value while the stored rows are being read again."""
_LOG = "log"
_LOGS = (_LOG, "impressions")
"""Impressions become rows of the log, so the two kinds share one record."""
_SIDE_TABLE = "entity-"


class OtherSettingsError(InputError):
    """clickgate.yaml no longer says what the stored rows were read under."""


class _Record(Frozen):
    settings: Settings


def today(config: Config, kind: str) -> Settings:
    """The settings that decide what is stored of a file of this kind. One that has no effect is null."""
    columns, entity = config.columns, config.entities.get(kind.removeprefix(_SIDE_TABLE))
    settings: Settings
    if kind in _LOGS:
        time, multi = columns.time, columns.multi or columns.histories
        predicts_clicks = objectives_of(config.log_schema).main.task.predicts_clicks
        settings = {
            "task": config.task,
            **{
                f"columns.{role}": getattr(columns, role)
                for role in ("label", "time", "id", "weight", "impressions")
            },
            "clicks.negative_rate": config.clicks.negative_rate if predicts_clicks else None,
        }
    elif kind.startswith(_SIDE_TABLE) and entity is not None:
        time, multi, name = entity.time, entity.multi or entity.histories, kind.removeprefix(_SIDE_TABLE)
        key = list(entity.keys) if entity.keys[1:] else entity.keys[0]
        settings = {f"entities.{name}.key": key, f"entities.{name}.time": time}
    elif follows_impressions(kind):
        named = {"clicks.id": config.clicks.id, "clicks.time": config.clicks.time}
        return {"source.time_zone": config.source.time_zone, **named}
    else:
        return {}
    return settings | {
        "source.time_zone": config.source.time_zone if time else None,
        "source.time_format": config.source.time_format if time else None,
        "source.decimal": config.source.decimal,
        "columns.multi_separator": columns.multi_separator if multi else None,
    }


def changes(storage: Storage, config: Config, kind: str) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each setting that has changed since the rows of `kind` were read."""
    now = today(config, kind)
    if not now or not _has_rows(storage.ledger, kind):
        return {}
    record = storage.ledger.record(_key(kind), _Record)
    then = record.settings if record else now | upgrades.settings_shown_by_files(storage, config, kind, now)
    changed = differences(then, now)
    if record is None and not changed:
        with storage.ledger.transaction() as connection:
            keep(connection, kind, now)
    return changed


def differences(then: Settings, now: Settings) -> dict[str, tuple[Any, Any]]:
    return {
        key: (then[key], value)
        for key, value in now.items()
        if then.get(key, value) != value and not (key in _UNUSED_WHEN_NULL and None in (then[key], value))
    }


def require(storage: Storage, config: Config, kind: str) -> None:
    if changed := changes(storage, config, kind):
        back = (
            ""
            if any(HALF_DONE in values for values in changed.values())
            else " Or change clickgate.yaml back."
        )
        later = (
            "If only the files from now on differ, run `clickgate redefine --new-deliveries`. "
            if not cannot_be_mixed(changed)
            else ""
        )
        raise OtherSettingsError(
            f"The stored rows were read under other settings: {described(changed)}. {later}To read them "
            f"again under today's, run `clickgate redefine --stored`.{back}"
        )


def described(changed: Mapping[str, tuple[Any, Any]]) -> str:
    def shown(value: Any) -> str:
        return "null" if value is None else value if value in (ANOTHER_COLUMN, HALF_DONE) else repr(value)

    return "; ".join(f"{key} was {shown(then)} and is {shown(now)}" for key, (then, now) in changed.items())


def cannot_be_mixed(changed: Mapping[str, tuple[Any, Any]]) -> list[str]:
    """The changes after which old rows and new ones could not stand in one table."""
    return [
        key
        for key, values in changed.items()
        if key == "task"
        or key.endswith(".key")
        or (key == "columns.time" and None in values)
        or HALF_DONE in values
    ]


def keep(connection: Transaction, kind: str, settings: Settings) -> None:
    """From now on the stored rows of `kind` count as read under `settings`."""
    before = (records.get(connection, _key(kind), _Record) or _Record(settings={})).settings
    spelled = {key: value for key, value in before.items() if key in SPELLINGS}
    kept = {key: spelled.get(key) if value is None else value for key, value in settings.items()}
    if kept and kept != before:
        records.put(connection, _key(kind), _Record(settings=kept), with_receipt=True)


def under(config: Config, settings: Settings, *, but: Collection[str] = ()) -> Config:
    """`config` as it was when a batch was read, `but` for the settings named."""
    unused = {key for key in _UNUSED_WHEN_NULL if settings.get(key) is None}
    changes = {key: value for key, value in settings.items() if key not in {*but, *unused}}
    return override(config, nested(changes), "The settings of the stored batch")


def _key(kind: str) -> str:
    return f"settings/{_LOG if kind in _LOGS else kind}"


def _has_rows(ledger: Ledger, kind: str) -> bool:
    return extents.has_any(ledger, _LOGS if kind in _LOGS else [kind])
