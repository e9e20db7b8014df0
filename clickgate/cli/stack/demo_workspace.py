"""Makes the demo's workspace, without ever touching one that is somebody's own."""

import shutil
from pathlib import Path

import yaml

from clickgate.cli.stack.servers import is_free
from clickgate.config.loading import CONFIG_FILE, parse_config, preset_text
from clickgate.errors import InputError
from clickgate.runtime.children import free_port
from clickgate.workflows.workspace import Workspace

DEFAULT_FOLDER = Path("demo-workspace")
_MARK = "# Written by `clickgate demo`, which starts this workspace afresh each time.\n"


def prepare(named: Path | None) -> Workspace:
    """A fresh workspace in the named folder, which must be empty or hold an earlier demo."""
    root = named or DEFAULT_FOLDER
    preset = preset_text("demo")
    if root.is_dir() and any(path.is_file() for path in root.rglob("*")):
        _clear(root, preset)
    defaults = parse_config(preset)
    ports = {name: getattr(defaults, name).port for name in ("airflow", "serving", "monitoring")}
    settings = {
        "clock": "simulated",
        # The story starts each DAG at the right simulated moment; assets do the rest.
        "schedules": {"ingest": None, "monitor": None},
        **{name: {"port": port if is_free(port) else free_port()} for name, port in ports.items()},
    }
    merged = yaml.safe_load(preset)
    for name, value in settings.items():
        merged[name] = merged.get(name, {}) | value if isinstance(value, dict) else value
    return Workspace.create(root, _MARK + yaml.safe_dump(merged, sort_keys=False, default_flow_style=None))


def _clear(root: Path, preset: str) -> None:
    config = root / CONFIG_FILE
    text = config.read_text(encoding="utf-8", errors="replace") if config.is_file() else ""
    unused = text == preset and not any((root / name).exists() for name in ("store", "state"))
    if text.startswith(_MARK):
        if not is_free(parse_config(text).airflow.port) and (root / "state" / "airflow").exists():
            raise InputError(
                f"The demo in {root} seems to be running. Stop it, or name another folder with -C."
            )
        for name in ("incoming", "state", "store"):
            shutil.rmtree(root / name, ignore_errors=True)
    elif not unused:
        raise InputError(f"{root} holds other files. Give the demo an empty folder with -C.")
    config.unlink()
