"""`init` and `simulate`: make a workspace, and logs to try it on."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from clickgate.cli.command import Result, command
from clickgate.config.schema import TaskName
from clickgate.errors import InputError

app = typer.Typer()


@app.command()
@command
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace to make.")],
    preset: Annotated[str | None, typer.Option(help="avazu, criteo, demo or kuairand.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="A log to infer the columns from.")
    ] = None,
    clicks: Annotated[
        str | None, typer.Option(metavar="FILE", help="With --from: its clicks, if the log has no label.")
    ] = None,
    entities: Annotated[
        list[str] | None,
        typer.Option("--entity", metavar="NAME=FILE", help="With --from: a side table. Repeatable."),
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="With --from: the label.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="With --from: the time.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="With --from: leave this out. Repeatable.")
    ] = None,
    task: Annotated[
        TaskName | None,
        typer.Option(help="With --from (default: as the label suggests)."),
    ] = None,
    impressions: Annotated[
        str | None,
        typer.Option(
            metavar="COL", help="With --from: the label counts clicks out of this many impressions."
        ),
    ] = None,
    objectives: Annotated[
        list[str] | None,
        typer.Option("--objective", metavar="COL", help="With --from: predict this too. Repeatable."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="source.NAME=VALUE",
            help="With --from: any source setting, such as source.encoding=cp1251. Repeatable.",
        ),
    ] = None,
) -> Result:
    """Make a workspace, from a preset or from a log of your own."""
    from clickgate.workflows import starting

    sides = dict(map(_side_table, entities or ()))
    made = starting.init(
        folder,
        preset=preset,
        source=source,
        clicks=clicks,
        entities=sides,
        label=label,
        time=time,
        exclude=exclude or (),
        task=task,
        impressions=impressions,
        objectives=objectives or (),
        source_settings=dict(map(_source_setting, settings or ())),
    )
    data, text = {"workspace": made.workspace, "config": made.config}, f"Wrote {made.config}."
    if (proposal := made.proposal) is None:
        return Result(data, text)
    decided = {"settings": proposal.settings, "left_out": proposal.left_out, "warnings": proposal.warnings}
    decided |= {"possible_objectives": proposal.possible_objectives}
    stores = (["clickgate", "-C", str(folder), "ingest", "--entity", *side] for side in sides.items())
    steps = [f"Store its side table with: {shlex.join(words)}" for words in stores]
    return Result(data | decided, "\n".join([proposal.summary(), text, *steps]))


def _side_table(given: str) -> tuple[str, str]:
    name, _, file = given.partition("=")
    if not (name and file):
        raise InputError(f"Write --entity as NAME=FILE, not as {given!r}.")
    return name, file


def _source_setting(given: str) -> tuple[str, Any]:
    """A value is taken as typed, as a separator or a pattern is seldom valid YAML."""
    key, equals, value = given.partition("=")
    if not equals:
        raise InputError(f"Write --set as source.NAME=VALUE, not as {given!r}.")
    name = key.removeprefix("source.")
    if name not in ("header", "labels", "kafka") and value != "null":
        return name, value.replace("\\t", "\t").replace("\\x01", "\x01") if name == "separator" else value
    try:
        listed = f"[{value}]" if name == "header" and not value.startswith("[") else value
        found = None if value == "null" else yaml.load(listed, yaml.BaseLoader)
        if name == "labels" and isinstance(found, dict):
            return name, {word: int(label) for word, label in found.items()}
        return name, found
    except (yaml.YAMLError, ValueError, TypeError):
        forms = "header=a,b,c or labels={click: 1, view: 0} or kafka={servers: 'host:9092', events: clicks}"
        raise InputError(f"--set {given}: write {forms}.") from None


@app.command()
@command
def simulate(
    folder: Annotated[Path, typer.Argument(help="Where to write impressions.csv and ads.csv.")],
    rows: Annotated[int, typer.Option(min=1, help="How many impressions to write.")] = 100_000,
    days: Annotated[int, typer.Option(min=1, help="How many days they span.")] = 4,
    first_day: Annotated[int, typer.Option(min=0, help="Days after the simulated world began.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other rows.")] = 0,
    drift: Annotated[bool, typer.Option("--drift", help="Simulate the world after it has shifted.")] = False,
    objectives: Annotated[
        bool, typer.Option("--objectives", help="Add likes, and purchases that come late in bought.csv.")
    ] = False,
) -> Result:
    """Write simulated logs for the `demo` preset, with each row's true click probability."""
    from clickgate.workflows import starting

    written = starting.simulate(
        folder, rows=rows, days=days, first_day=first_day, seed=seed, drift=drift, objectives=objectives
    )
    files = {name: value for name, value in asdict(written).items() if value is not None}
    others = " and ".join(str(file) for file in (written.ads, written.purchases) if file)
    return Result(files, f"Wrote {rows:,} impressions to {written.log}, and {others}.")
