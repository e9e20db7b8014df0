"""Finds the column that joins a side table to the log, and what its others hold, for `init --entity`."""

from dataclasses import replace
from typing import Any

import polars as pl

from clickgate.config.loading import validate_config
from clickgate.config.schema import COUNT_MEASURES
from clickgate.config.source import Source
from clickgate.errors import InputError
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.inference import clocks, kinds, lists, sample
from clickgate.ingestion.inference.labels import Target
from clickgate.ingestion.inference.proposal import Proposal
from clickgate.ingestion.inference.sample import Sample, as_categories
from clickgate.ingestion.values import names
from clickgate.ingestion.values.chunks import LINE, TEXT, folded

_VALID_FROM = "valid_from effective_(from|date|at) as_of updated(_at)? snapshot(_date|_time)? date dt"


def with_side_table(proposal: Proposal, log: Sample, name: str, address: str) -> Proposal:
    """`proposal` with the entity `name`, whose side table is at `address`."""
    layout = Source(**log.source.model_dump(include={"encoding", "decimal", "time_zone", "time_format"}))
    try:
        table = sample.take(deliveries.find([address]), layout, has_header=True)
        entity, separators, left_out = _entity(proposal.settings, log, table)
    except InputError as error:
        raise InputError(f"of the side table in {address}: {str(error).rstrip('.')}") from None
    entities, columns = dict(proposal.settings.get("entities", {})), dict(proposal.settings["columns"])
    if entities.get(name, entity)["key"] != entity["key"]:
        raise InputError(f"the entity {name} keeps counts by {entities[name]['key']}; choose another name")
    # An entity that only keeps counts by this key is the same entity, and takes the name that the user gave.
    for other, proposed in list(entities.items()):
        if other != name and proposed.keys() == {"key", "counts"} and proposed["key"] == entity["key"]:
            del entities[other]
            if not any(
                f"{name}_{measure}" in {*log.rows.columns, *table.rows.columns} for measure in COUNT_MEASURES
            ):
                entities[name] = proposed
    entities[name] = entities.get(name, {}) | entity
    if entity["key"] in columns.get("numeric", ()):
        columns["numeric"] = [other for other in columns["numeric"] if other != entity["key"]]
        columns["categorical"] = [*columns.get("categorical", ()), entity["key"]]
    if set(separators.values()) - {","} or (separators and "multi_separator" in columns):
        own = columns.get("multi_separator", ",")
        known = own if isinstance(own, dict) else dict.fromkeys(_multis(proposal.settings), own)
        columns["multi_separator"] = (
            used.pop() if len(used := {*(known | separators).values()}) == 1 else known | separators
        )
    settings = proposal.settings | {"columns": columns, "entities": entities}
    validate_config(settings, f"--entity {name}")
    left_out = {f"{name}.{column}": why for column, why in left_out.items()}
    warnings = [*proposal.warnings, *table.warnings]
    return replace(proposal, settings=settings, left_out=proposal.left_out | left_out, warnings=warnings)


def _entity(
    settings: dict[str, Any], log: Sample, table: Sample
) -> tuple[dict[str, Any], dict[str, str], dict[str, str]]:
    """The entity's settings, the separators of its lists, and why each other column is left out."""
    rows = table.rows.drop(LINE, TEXT)
    taken = {folded(column): column for column in (*log.rows.columns, *_side_fields(settings))}
    key = _key(rows, log, settings, taken)
    entity: dict[str, Any] = {"key": taken[folded(key)]}
    if rows.unique()[key].is_duplicated().any():
        dated = names.among(rows.columns, f"{_VALID_FROM} {names.TIMES}")
        if not (dated and clocks.of_column(rows[dated[0]], table, is_given=True)):
            raise InputError(f"its {key} repeats, and no column such as valid_from says when a row holds")
        entity["time"] = dated[0]
    decimal = table.source.decimal or lists.decimal_mark(rows, table.rows[[LINE, TEXT]])
    no_labels = Target("binary", "", pl.zeros(rows.height, pl.Int8, eager=True))
    own = (column for column in rows if column.name not in (key, entity.get("time")))
    categories = [log.rows[name] for name in settings["columns"].get("categorical", ())]
    every = {column.name: kinds.judge(column, no_labels, decimal) for column in own}
    fields, left_out = {}, {}
    for name, judged in kinds.with_histories(every, rows, categories, decimal).items():
        column = rows[name]
        if folded(column.name) in taken:
            left_out[column.name] = "the log or another side table has a column of that name"
        elif clocks.of_column(column, table, is_given=False):
            left_out[column.name] = "it holds times"
        elif judged.kind in (None, "sparse"):
            left_out[column.name] = judged.reason or "it holds name:value pairs"
        else:
            fields[column.name] = judged
    if not fields:
        raise InputError(f"it has no column to learn from ({'; '.join(map(': '.join, left_out.items()))})")
    entity |= kinds.sections(fields)
    return entity, {n: one.separator or "," for n, one in fields.items() if one.kind == "multi"}, left_out


def _key(rows: pl.DataFrame, log: Sample, settings: dict[str, Any], taken: dict[str, str]) -> str:
    """Of the columns that the log or an earlier side table has too, the one with the most values."""
    roles = {settings["columns"].get(role) for role in ("label", "time", "id", "weight")}
    shared = [column for column in rows.columns if taken.get(folded(column)) not in {None, *roles}]
    if not shared:
        raise InputError(f"none of its columns ({', '.join(rows.columns[:20])}) is in the log, to be its key")
    key = max(shared, key=lambda column: rows[column].n_unique())
    if (own := taken[folded(key)]) in log.rows.columns:
        asked = as_categories(log.rows[own]).drop_nulls()
        if not asked.is_in(as_categories(rows[key]).implode()).any() and rows.height < log.size:
            raise InputError(f"no value of its {key} is among the log's")
    return key


def _side_fields(settings: dict[str, Any]) -> list[str]:
    entities = settings.get("entities", {}).values()
    listed = (
        one
        for entity in entities
        for key, one in entity.items()
        if isinstance(one, list) or key == "histories"
    )
    return [name for names in listed for name in names]


def _multis(settings: dict[str, Any]) -> list[str]:
    sections = (settings["columns"], *settings.get("entities", {}).values())
    return [name for section in sections for key in ("multi", "histories") for name in section.get(key, ())]
