"""The demo's story. It only does what a person and an ad server would; Airflow does the rest."""

import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from clickgate.errors import ClickgateError
from clickgate.logs.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.measures.metrics import auc
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace
from clickgate.workflows.stack.airflow import Client
from clickgate.workflows.stack.servers import Stack
from clickgate.workflows.stack.traffic import Traffic

_HISTORY, _HISTORY_ROWS = timedelta(days=2), 40_000
_CALM_ROWS_AN_HOUR, _SHIFTED_ROWS_AN_HOUR = 5_000, 9_000
_RUN_SECONDS = 1_800
_READING_SECONDS = 10
"""Airflow fails a task whose approval comes before its scheduler has seen it begin to wait."""
_CHAIN = ("ingest_logs", "train_model", "promote_model", "monitor_drift")


@dataclass(frozen=True)
class Act:
    """One stretch of simulated traffic."""

    version: str
    auc: float
    drifted: list[str]
    retrain: bool


@dataclass(frozen=True)
class Told:
    workspace: Path
    champion: str
    runs: dict[str, int]
    traffic: dict[str, Act]


class _Story:
    def __init__(self, workspace: Workspace, stack: Stack) -> None:
        self._workspace, self._stack = workspace, stack
        self._airflow, self._world = Client(stack.airflow), Simulator(workspace.config.seed)
        self.traffic = Traffic(workspace, self._world, stack.service_url, START + _HISTORY)
        self.finished_runs = dict.fromkeys(_CHAIN, 0)

    def deliver_logs(self) -> None:
        incoming = self._workspace.root / self._workspace.config.source.folder
        (incoming / "ad").mkdir()
        self._world.ads().write_parquet(incoming / "ad" / "ads.parquet")
        history = self._world.impressions(START, _HISTORY, _HISTORY_ROWS)
        history.drop(TRUE_PROBABILITY).write_parquet(incoming / "impressions.parquet")
        self._workspace.set_clock(self.traffic.time)
        self._airflow.trigger("ingest_logs")
        say(f"ingest_logs stored {self._await('ingest_logs', 'ingest')['rows']:,} rows")

    def follow_training(self) -> str:
        """Assets start each of these DAGs; the only human step is the approval."""
        trained = self._await("train_model", "gate")
        say(f"train_model made {trained['version']}: {trained['verdict']}. {trained['reason']}")
        if trained["verdict"] != "pass":
            raise ClickgateError(f"The gate refused {trained['version']}, so the story cannot go on.")
        champion = str(self._await("promote_model", "promote")["champion"])
        self._await("monitor_drift", "monitor")
        self._stack.wait_for(
            f"the service to load {champion}", lambda: self.traffic.served_version() == champion
        )
        say(f"promote_model was approved, and the service answers with {champion}")
        return champion

    def serve_and_monitor(self, version: str, hours: int, rows_an_hour: int, *, drift: bool) -> Act:
        sent = []
        for _ in range(hours):
            sent.append(self.traffic.send_hour(rows_an_hour, drift=drift))
            # The clock must not jump ahead of the log, or the hour would count as a replay of old rows.
            self._stack.wait_for("the prediction log", self.traffic.is_logged)
        served = pl.concat(sent)
        served_auc = float(auc(served["click"].to_numpy(), served["score"].to_numpy()))
        self._workspace.set_clock(self.traffic.time + self._workspace.config.clicks.wait)
        self._airflow.trigger("monitor_drift")
        monitored = self._await("monitor_drift", "monitor")
        drifted = ", ".join(monitored["drifted"]) or "nothing"
        say(f"Served AUC {served_auc:.3f}; monitor_drift found drift in: {drifted}")
        return Act(version, served_auc, monitored["drifted"], monitored["retrain"])

    def _await(self, dag: str, task: str) -> Any:
        """Wait for the DAG's next run to end, and return what `task` returned."""

        def ended() -> dict[str, Any] | None:
            if dag == "promote_model":
                for waiting in self._airflow.awaiting_approval():
                    time.sleep(_READING_SECONDS)
                    self._airflow.approve(waiting, "approved by the demo")
            runs = self._airflow.runs(dag)[self.finished_runs[dag] :]
            return runs[0] if runs and runs[0]["state"] in ("success", "failed") else None

        say(f"Waiting for {dag}")
        run = self._stack.wait_for(dag, ended, _RUN_SECONDS)
        if run["state"] == "failed":
            raise ClickgateError(
                f"{dag} failed; its logs are in {self._workspace.state('airflow') / 'logs'}."
            )
        self.finished_runs[dag] += 1
        return self._airflow.result(run, task)


def tell(workspace: Workspace, stack: Stack) -> Told:
    story = _Story(workspace, stack)
    say("1. Two days of logs arrive")
    story.deliver_logs()
    first = story.follow_training()
    say("2. Traffic flows through the service")
    calm = story.serve_and_monitor(first, 2, _CALM_ROWS_AN_HOUR, drift=False)
    say("3. The world shifts")
    shifted = story.serve_and_monitor(first, 3, _SHIFTED_ROWS_AN_HOUR, drift=True)
    if not shifted.retrain:
        raise ClickgateError("Monitoring did not ask for retraining, so the story cannot go on.")
    say("4. Monitoring asks for retraining")
    second = story.follow_training()
    say("5. The new champion serves the shifted world")
    mended = story.serve_and_monitor(second, 2, _CALM_ROWS_AN_HOUR, drift=True)

    acts = {"before the shift": calm, "after the shift": shifted, "after retraining": mended}
    return Told(workspace.root, second, story.finished_runs, acts)
