"""Makes a new workspace, and simulated logs to try it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from clickgate.config.loading import CONFIG_FILE, PRESETS, preset_text, validate_config
from clickgate.config.schema import TaskName
from clickgate.errors import InputError
from clickgate.ingestion.inference import Hints, infer
from clickgate.ingestion.inference.proposal import Proposal
from clickgate.ingestion.sources.simulated_outcomes import BOUGHT_TIME, purchases_by, with_outcomes
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.runtime.failures import explained
from clickgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class NewWorkspace:
    """The new workspace's folder, and the clickgate.yaml in it."""

    workspace: Path
    config: Path
    proposal: Proposal | None = None
    """What was inferred from `source`."""


@dataclass(frozen=True)
class SimulatedLogs:
    """The files that `simulate` wrote: `log` has the impressions, and `ads` their side table."""

    log: Path
    ads: Path
    rows: int
    purchases: Path | None = None
    """The events of the objective `bought`, if further objectives were asked for."""


@explained()
def init(
    folder: str | Path,
    *,
    preset: str | None = None,
    source: str | Path | None = None,
    clicks: str | Path | None = None,
    entities: Mapping[str, str | Path] | None = None,
    label: str | None = None,
    time: str | None = None,
    exclude: Sequence[str] = (),
    task: TaskName | None = None,
    impressions: str | None = None,
    objectives: Sequence[str] = (),
    source_settings: Mapping[str, Any] | None = None,
) -> NewWorkspace:
    """Make a workspace from a `preset`, or by inferring each column's role from the log at `source`.

    `clicks` are those of a log that has no label. `entities` has a side table for each entity's name.
    `objectives` are further columns to predict.
    `source_settings` are any of the `source` section's, such as `{"encoding": "cp1251"}`.

    >>> clickgate.init("ads", preset="demo").config.name
    'clickgate.yaml'
    """
    if (preset is None) == (source is None):
        raise InputError(f"Give either --from FILE or --preset NAME ({', '.join(PRESETS)}).")
    if source is None and (
        clicks or entities or label or time or exclude or task or impressions or objectives or source_settings
    ):
        raise InputError(
            "--label, --time and the other such options go with --from; a preset sets them itself."
        )
    given = {"source": source_settings or {}, "columns": {"label": "y", "numeric": ["x"]}}
    hints = Hints(
        label, time, exclude, task, impressions, validate_config(given, "--set").source, objectives=objectives
    )
    sides = {name: str(file) for name, file in (entities or {}).items()}
    proposal = None if source is None else infer(str(source), hints, str(clicks) if clicks else None, sides)
    root = Workspace.create(folder, proposal.as_yaml() if proposal else preset_text(str(preset))).root
    return NewWorkspace(root, root / CONFIG_FILE, proposal)


@explained()
def simulate(
    folder: str | Path,
    *,
    rows: int = 100_000,
    days: int = 4,
    first_day: int = 0,
    seed: int = 0,
    drift: bool = False,
    objectives: bool = False,
) -> SimulatedLogs:
    """Write impressions and a side table of ads for the `demo` preset.

    The rows span `days` from `first_day` on. With `drift` they come from the world after it has shifted.
    `objectives` adds the column `like`, and a file of the purchases that have followed clicks by the end.

    >>> clickgate.simulate("logs", rows=20_000).log.as_posix()
    'logs/impressions.csv'
    >>> clickgate.simulate("later", rows=20_000, days=2, first_day=4).rows
    20000
    """
    simulator, folder = Simulator(seed), Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    purchases = folder / "bought.csv" if objectives else None
    written = SimulatedLogs(folder / "impressions.csv", folder / "ads.csv", rows, purchases)
    since, span = START + timedelta(days=first_day), timedelta(days=days)
    impressions = simulator.impressions(since, span, rows, drift=drift)
    if purchases:
        impressions = with_outcomes(impressions, seed)
        purchases_by(impressions, since + span).write_csv(purchases)
    impressions.drop(BOUGHT_TIME, strict=False).write_csv(written.log)
    simulator.ads().write_csv(written.ads)
    return written
