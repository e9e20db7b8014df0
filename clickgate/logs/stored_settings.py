"""The settings under which stored rows were read. Rows are never used under others without a word."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from clickgate.config import Config
from clickgate.config.changes import nested
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.logs import earlier_settings
from clickgate.logs.earlier_settings import ANOTHER_COLUMN, Settings
from clickgate.storage import receipts, tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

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
    """Those that decide what is stored of a file of this kind. One that has no effect on it is null."""
    columns, entity = config.columns, config.entities.get(kind.removeprefix(_SIDE_TABLE))
    settings: Settings
    if kind in _LOGS:
        time, multi = columns.time, columns.multi
        settings = {
            "task": config.task,
            **{
                f"columns.{role}": getattr(columns, role)
                for role in ("label", "time", "id", "weight", "impressions")
            },
            "clicks.negative_rate": config.clicks.negative_rate if config.task == "binary" else None,
        }
    elif kind.startswith(_SIDE_TABLE) and entity is not None:
        time, multi, name = entity.time, entity.multi, kind.removeprefix(_SIDE_TABLE)
        key = list(entity.keys) if entity.keys[1:] else entity.keys[0]
        settings = {f"entities.{name}.key": key, f"entities.{name}.time": time}
    elif kind == "feedback":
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


def changes(workspace: Workspace, kind: str) -> dict[str, tuple[Any, Any]]:
    """Each setting that is not what the stored rows of `kind` were read under: then, and now."""
    now = today(workspace.config, kind)
    if not now or not _has_rows(workspace, kind):
        return {}
    record = workspace.ledger.record(_key(kind), _Record)
    then = record.settings if record else now | earlier_settings.shown_by_files(workspace, kind, now)
    changed = differences(then, now)
    if record is None and not changed:
        with workspace.ledger.transaction() as connection:
            keep(connection, kind, now)
    return changed


def differences(then: Settings, now: Settings) -> dict[str, tuple[Any, Any]]:
    return {
        key: (then[key], value)
        for key, value in now.items()
        if then.get(key, value) != value and not (key in _UNUSED_WHEN_NULL and None in (then[key], value))
    }


def require(workspace: Workspace, kind: str) -> None:
    if changed := changes(workspace, kind):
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


def keep(connection: sa.Connection, kind: str, settings: Settings) -> None:
    """From now on the stored rows of `kind` count as read under `settings`."""
    table = tables.records
    before = connection.scalar(sa.select(table.c.value).where(table.c.key == _key(kind))) or {"settings": {}}
    spelled = {key: value for key, value in before["settings"].items() if key in SPELLINGS}
    kept = {key: spelled.get(key) if value is None else value for key, value in settings.items()}
    if kept and kept != before["settings"]:
        put_record(connection, _key(kind), _Record(settings=kept))
        receipts.owe(connection, table, _key(kind))


def under(workspace: Workspace, settings: Settings, *, but: Collection[str] = ()) -> Workspace:
    """The workspace as it was set when a batch was read, `but` for the settings named."""
    unused = {key for key in _UNUSED_WHEN_NULL if settings.get(key) is None}
    changes = {key: value for key, value in settings.items() if key not in {*but, *unused}}
    config = override(workspace.config, nested(changes), "The settings of the stored batch")
    return workspace.with_config(config)


def _key(kind: str) -> str:
    return f"settings/{_LOG if kind in _LOGS else kind}"


def _has_rows(workspace: Workspace, kind: str) -> bool:
    is_of_kind = tables.partitions.c.kind.in_(_LOGS if kind in _LOGS else [kind])
    with workspace.ledger.read() as connection:
        return bool(connection.scalar(sa.select(sa.exists().where(is_of_kind))))
