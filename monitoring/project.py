"""The Evidently project that the UI shows: its panels and its reports."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evidently import Run
from evidently.sdk.models import ProjectModel
from evidently.ui.workspace import Workspace as EvidentlyWorkspace

from clickgate.config import Config
from clickgate.health.measuring.assessment import Assessment
from clickgate.health.readings import Window
from clickgate.health.window_state import judge_window
from clickgate.monitoring import content_policy, dashboard, metrics, panels, reports, shared_copies
from clickgate.monitoring.dashboard import PROJECT_ID
from clickgate.storage.stores import Storage

_OPEN_WINDOW = "open"
_REPORTS = f"{PROJECT_ID}/snapshots"


class EvidentlyProject:
    """Evidently writes each file in an empty workspace of its own, from which it is moved to the UI's.

    Its `Workspace` cannot be opened on the UI's folder: it would parse every report first, and it writes in
    place, where one file torn by a kill keeps the UI from starting. So this class alone knows that a report
    is the file `snapshots/ID.json`.
    """

    distance = staticmethod(metrics.distance)

    def __init__(self, storage: Storage, config: Config) -> None:
        self._storage, self._config, self._folder = storage, config, dashboard.folder(storage)
        self._reports = self._folder / _REPORTS

    def show_trends(self, windows: Sequence[Window]) -> None:
        config = self._config
        with self._staged() as staging:
            about = "Drift and quality, from clickgate"
            staging.add_project(ProjectModel(id=PROJECT_ID, name=config.name, description=about))
            staging.save_dashboard(PROJECT_ID, panels.dashboard(config, windows))
            oldest = (self._storage.now() - config.monitoring.history).timestamp()
            for path in self._reports.glob("*.json"):
                if path.stat().st_mtime < oldest:
                    path.unlink()
            shared_copies.remove(self._storage, lambda copy: copy.time < oldest, _REPORTS)

    def show_window(self, window: Window, assessments: Sequence[Assessment], *, closed: bool) -> None:
        if closed:
            judged = judge_window(window, self._config)
            self._add(window.start.isoformat(), reports.of_closed_window(judged, assessments))
        else:
            self._add(_OPEN_WINDOW, reports.of_open_window(window, assessments))

    def hide_open_window(self) -> None:
        (path := self._path(_OPEN_WINDOW)).unlink(missing_ok=True)
        shared_copies.remove(self._storage, lambda _: True, f"{_REPORTS}/{path.name}")

    def show_file(self, file: Path, assessment: Assessment) -> Path:
        """Add the report on a file, store it also as one HTML page, and return that page's path."""
        name = "file-" + hashlib.sha256(f"{file.resolve()}{assessment.reading}".encode()).hexdigest()[:12]
        report = reports.of_file(file.name, self._storage.now(), assessment)
        page = f"{dashboard.FILE_REPORTS}/{name}.html"
        self._add(name, report)
        html, _ = content_policy.safe_report(report.get_html_str(as_iframe=False))
        self._storage.files.write(page, html.encode())
        return self._storage.files.local(page)

    def _path(self, name: str) -> Path:
        return self._reports / f"{dashboard.report_id(name)}.json"

    def _add(self, name: str, report: Run) -> None:
        """Add a report in place of any of that name. It expires by its file's time, set from our clock."""
        with self._staged() as staging:
            written = Path(staging.add_run(PROJECT_ID, report).url)
            os.utime(written, (self._storage.now().timestamp(),) * 2)
            written.rename(written.with_name(self._path(name).name))

    @contextmanager
    def _staged(self) -> Iterator[EvidentlyWorkspace]:
        folder = self._storage.state("evidently-scratch")
        with self._storage.ledger.lock("reports"):
            shutil.rmtree(folder, ignore_errors=True)
            yield EvidentlyWorkspace(str(folder))
            self._reports.mkdir(parents=True, exist_ok=True)
            for path in sorted(folder.rglob("*.json")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
                place = path.relative_to(folder).as_posix()
                path.replace(self._folder / place)
                shared_copies.send(self._storage, place)
