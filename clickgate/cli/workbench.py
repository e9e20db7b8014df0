"""`try`, `tune` and `explain`: from an idea to settings that are worth training."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clickgate.cli.command import Result, command, table
from clickgate.runtime.terminal import printable

if TYPE_CHECKING:
    from clickgate.objectives.comparing import Difference
    from clickgate.training.search.trials import Trial

app = typer.Typer()

_SHOWN_ROWS, _SHOWN_PARTS, _SHOWN_PAIRS = 20, 6, 10


@app.command("try")
@command
def try_settings(
    workspace: Path,
    files: Annotated[list[str], typer.Argument(metavar="FILE.yaml...", help="Changes to clickgate.yaml.")],
    dense: Annotated[bool, typer.Option("--dense", help="Compare them unpruned.")] = False,
) -> Result:
    """Train each set of changes to the settings, and compare it with today's. Nothing is registered."""
    from clickgate.workflows import experiments

    tried = experiments.try_settings(workspace, *files, dense=dense)
    note = f"On {tried.rows:,} validation rows. A gain whose interval holds zero may be chance."
    text = f"{_compared([tried.today, *tried.trials])}\n\n{note}"
    return Result(tried.model_dump(mode="json"), text, warnings=tried.warnings)


@app.command()
@command
def tune(
    workspace: Path,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Trials in all (default: 30, or none with --minutes).")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="Start no trial after this long.")
    ] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Write a confirmed winner to clickgate.yaml.")
    ] = False,
) -> Result:
    """Search the settings of the configured family. A search that was cut off goes on where it stopped."""
    from clickgate.workflows import tuning

    tuned = tuning.tune(workspace, trials=trials, minutes=minutes, apply=apply)
    rows = [
        (
            t.number,
            t.outcome,
            _figure(t.value),
            " ".join(f"{k.partition('.')[2]}={v}" for k, v in t.changes.items()),
        )
        for t in tuned.trials
    ]
    parts = [table(("Trial", "Outcome", "Measure", "Changes"), rows)]
    parts += [_compared([tuned.today, tuned.winner])] if tuned.today and tuned.winner else []
    hint = " With --apply, a winner is written to clickgate.yaml." * (tuned.confirmed and not tuned.applied)
    text = "\n\n".join([*parts, tuned.summary + hint])
    return Result(tuned.model_dump(mode="json"), text, warnings=tuned.warnings)


@app.command()
@command
def explain(
    workspace: Path,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="Rows whose scores to explain.")
    ] = None,
    version: Annotated[
        str | None, typer.Option(metavar="V", help="A version (default: the champion).")
    ] = None,
    objective: Annotated[
        str | None, typer.Option(metavar="NAME", help="Explain this objective (default: the main one).")
    ] = None,
) -> Result:
    """Show each field's importance, the strongest pairs, and what makes up each row's score."""
    from clickgate.workflows import explaining

    found = explaining.explain(workspace, file, version=version, objective=objective)
    fields, pairs = found.fields.rows(), found.pairs.rows()
    data: dict[str, Any] = {
        "version": found.version,
        "measured_on": found.about,
        "warnings": found.warnings,
        "importance": {name: value for name, value, *_ in fields},
        "intervals": {name: {"low": low, "high": high} for name, _, low, high, _ in fields},
        "could_go": [name for name, *_, could_go in fields if could_go],
        "pairs": [{"fields": names, "strength": strength} for *names, strength in pairs],
    }
    cells = [
        (printable(n), f"{v:+.4f}", f"{low:+.4f} to {high:+.4f}", "could go" * go)
        for n, v, low, high, go in fields
    ]
    parts = [
        f"What {found.version} loses in {found.measure} when a field is shuffled, on {found.about}:",
        table(("Field", "Importance", "95% interval", ""), cells),
    ]
    if found.objectives:
        data["objectives"] = found.objectives
        by_field = [
            (printable(n), *(f"{own[n]:+.4f}" for own in found.objectives.values())) for n, *_ in fields
        ]
        parts.append(table(("Importance to", *map(printable, found.objectives)), by_field))
    if pairs:
        strongest = [
            (printable(f"{one} × {other}"), f"{size:.3f}") for one, other, size in pairs[:_SHOWN_PAIRS]
        ]
        parts.append(table(("Pair", "Strength"), strongest))
    if found.rows is not None:
        data["rows"] = rows = found.rows.to_dicts()
        shown = [(n, f"{row['score']:.4g}", _sum(row)) for n, row in enumerate(rows[:_SHOWN_ROWS], 1)]
        parts.append(table(("Row", "Score", "Its logit"), shown))
        parts += [f"--json has all {len(rows):,} rows."] if len(rows) > _SHOWN_ROWS else []
    return Result(data, "\n\n".join(parts), warnings=found.warnings)


def _compared(trials: Sequence["Trial"]) -> str:
    from clickgate.objectives.comparing import MEASURE_TITLES

    rows = [
        (
            printable(trial.name),
            _figure(getattr(trial, trial.measure)),
            _gain(trial.gain),
            f"{trial.weight_bytes / 1e6:.2f}",
            f"{trial.microseconds_per_row:.2f}" + ("" if trial.within_budget else " (over budget)"),
        )
        for trial in trials
    ]
    measure = MEASURE_TITLES[trials[0].measure]
    lines = [table(("", measure, "Gain (95% interval)", "MB", "µs a row"), rows)]
    further = [
        (
            printable(trial.name),
            printable(name),
            _figure(one.measures.auc or one.measures.rmse),
            _gain(one.gain),
        )
        for trial in trials
        for name, one in trial.objectives.items()
    ]
    if further:
        lines += [
            "",
            table(
                ("", "Further objective", "AUC or RMSE", "Gain (95% interval)"),
                sorted(further, key=lambda row: row[1]),
            ),
        ]
    for trial in trials[1:]:
        changes = [printable(f"  {key}: {change}") for key, change in trial.differs.items()]
        lines += ["", printable(f"{trial.name}:"), *(changes or ["  nothing differs"])]
    return "\n".join(lines)


def _sum(row: dict[str, Any]) -> str:
    ranked = sorted(row["contributions"].items(), key=lambda pair: -abs(pair[1]))
    rest = [("the rest", sum(part for _, part in ranked[_SHOWN_PARTS:]))] if ranked[_SHOWN_PARTS:] else []
    terms = " ".join(f"{part:+.2f} {printable(name)}" for name, part in (*ranked[:_SHOWN_PARTS], *rest))
    return f"{row['logit']:.2f} = {row['base']:.2f} {terms}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _gain(gain: "Difference | None") -> str:
    return f"{gain.value:+.4f} ({gain.low:+.4f} to {gain.high:+.4f})" if gain else ""
