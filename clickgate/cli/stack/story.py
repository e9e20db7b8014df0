"""The demo's story. It only does what a person and an ad server would; Airflow does the rest.

The visitor may press any button meanwhile. So the story waits only for the runs that it started itself, and
for Airflow to fall quiet, and then reads from the ledger what came of it.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from clickgate.cli.stack.airflow import Client
from clickgate.cli.stack.servers import Stack
from clickgate.cli.stack.traffic import Traffic
from clickgate.errors import ClickgateError
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.objectives.metrics import auc
from clickgate.registry import deployments, verdicts
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_HISTORY, _HISTORY_ROWS = timedelta(days=2), 40_000
_CALM_ROWS_AN_HOUR, _SHIFTED_ROWS_AN_HOUR = 5_000, 9_000
_RUN_SECONDS = 1_800
_READING_SECONDS = 4
"""Airflow fails a task whose approval comes before its scheduler has seen it begin to wait."""
_BETWEEN_LOOKS_SECONDS = 1
"""A look at all the DAGs is up to eleven requests, and Airflow shares this machine with the training."""
_BY_ASSET = "asset_triggered"
_CHAIN = ("ingest_logs", "train_model", "promote_model", "monitor_drift")


@dataclass(frozen=True)
class TrafficPhase:
    """One stretch of simulated traffic: who served it, how well, and what monitoring found."""

    version: str
    auc: float
    drifted: list[str]
    retrain: bool


@dataclass(frozen=True)
class StoryResult:
    workspace: Path
    champion: str
    runs: dict[str, int]
    traffic: dict[str, TrafficPhase]


class _Story:
    def __init__(self, workspace: Workspace, stack: Stack) -> None:
        self._workspace, self._stack = workspace, stack
        self._airflow, self._world = Client(stack.airflow), Simulator(workspace.config.seed)
        self.traffic = Traffic(workspace, self._world, stack.service_url, START + _HISTORY)

    def deliver_logs(self) -> None:
        incoming = self._workspace.root / self._workspace.config.source.folder
        (incoming / "ad").mkdir(exist_ok=True)
        self._world.ads().write_parquet(incoming / "ad" / "ads.parquet")
        history = self._world.impressions(START, _HISTORY, _HISTORY_ROWS)
        history.drop(TRUE_PROBABILITY).write_parquet(incoming / "impressions.parquet")
        self._workspace.storage.set_clock(self.traffic.time)
        logger.info(f"ingest_logs stored {self._run('ingest_logs', 'ingest')['rows']:,} rows")

    def follow_training(self, earlier: str | None) -> str:
        """Wait until a champion other than `earlier` is served, and return it. The story only approves."""
        logger.info("Waiting for train_model and promote_model")
        self._stack.wait_for("the new champion", self._approve_until_quiet, _RUN_SECONDS)
        for judged in verdicts.recent(self._workspace.ledger, 1):
            logger.info(f"The latest verdict is on {judged.version}: {judged.outcome}. {judged.reason}")
        champion = deployments.current(self._workspace.ledger).state.champion
        if champion is None or champion == earlier:
            raise ClickgateError("No new version became the champion. Overview shows what happened instead.")
        self._stack.wait_for(f"the service to load {champion}", self._service_is_current)
        logger.info(f"promote_model was approved, and the service answers with {champion}")
        return champion

    def serve_and_monitor(self, version: str, hours: int, rows_an_hour: int, *, drift: bool) -> TrafficPhase:
        sent = []
        for _ in range(hours):
            sent.append(self.traffic.send_hour(rows_an_hour, drift=drift))
            # The clock must not jump ahead of the log, or the hour would count as a replay of old rows.
            self._stack.wait_for("the prediction log", self.traffic.is_logged)
        served = pl.concat(sent)
        served_auc = float(auc(served["click"].to_numpy(), served["score"].to_numpy()))
        self._workspace.storage.set_clock(self.traffic.time + self._workspace.config.clicks.wait)
        monitored = self._run("monitor_drift", "monitor")
        drifted = ", ".join(monitored["drifted"]) or "nothing"
        logger.info(f"Served AUC {served_auc:.3f}; monitor_drift found drift in: {drifted}")
        return TrafficPhase(version, served_auc, monitored["drifted"], monitored["retrain"])

    def runs(self) -> dict[str, int]:
        return {dag: len(self._airflow.runs(dag)) for dag in _CHAIN}

    def _run(self, dag: str, task: str) -> Any:
        """Start the DAG, wait for that very run to end, and return what `task` returned."""
        run = self._airflow.trigger(dag)
        is_paused = self._airflow.call("GET", f"dags/{dag}")["is_paused"]
        logger.info(
            f"Waiting for {dag}" + (", which is paused. Switch it on in Airflow." if is_paused else "")
        )
        self._stack.wait_for(dag, lambda: self._airflow.has_ended(run), _RUN_SECONDS)
        try:
            return self._airflow.result(run, task)
        except ClickgateError:
            logs = self._workspace.storage.state("airflow") / "logs"
            raise ClickgateError(f"{dag} ended without a result; its logs are in {logs}.") from None

    def _approve_until_quiet(self) -> bool:
        """Approve what training offers. A promotion that the visitor started is theirs to answer."""
        time.sleep(_BETWEEN_LOOKS_SECONDS)
        for waiting in self._airflow.awaiting_approval("promote_model"):
            if waiting["dag_run_id"].startswith(_BY_ASSET):
                time.sleep(_READING_SECONDS)
                with suppress(ClickgateError):  # the visitor answered first
                    self._airflow.approve(waiting, "approved by the demo")
        # The DAGs are asked in the order in which one starts the next, so work that moves on is not missed.
        return not (
            any(map(self._airflow.has_work, ("ingest_logs", "monitor_drift", "train_model")))
            or self._airflow.has_work("promote_model", run_type=_BY_ASSET)
            or self._airflow.has_work("monitor_drift")
        )

    def _service_is_current(self) -> bool:
        answering, state = self.traffic.served_version(), deployments.current(self._workspace.ledger).state
        return answering is not None and answering in (state.champion, state.canary)


def tell(workspace: Workspace, stack: Stack) -> StoryResult:
    story = _Story(workspace, stack)
    logger.info("1. Two days of logs arrive")
    story.deliver_logs()
    first = story.follow_training(None)
    logger.info("2. Traffic flows through the service")
    calm = story.serve_and_monitor(first, 2, _CALM_ROWS_AN_HOUR, drift=False)
    logger.info("3. The world shifts")
    shifted = story.serve_and_monitor(first, 3, _SHIFTED_ROWS_AN_HOUR, drift=True)
    logger.info("4. Monitoring asks for retraining")
    second = story.follow_training(first)
    logger.info("5. The new champion serves the shifted world")
    mended = story.serve_and_monitor(second, 2, _CALM_ROWS_AN_HOUR, drift=True)

    phases = {"before the shift": calm, "after the shift": shifted, "after retraining": mended}
    return StoryResult(workspace.root, second, story.runs(), phases)
