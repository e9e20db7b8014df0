"""Simulated traffic, sent to the running service as an ad server would send it."""

from datetime import datetime, timedelta

import httpx
import polars as pl

from clickgate.errors import ClickgateError
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY, Simulator
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace

HOUR = timedelta(hours=1)


class Traffic:
    def __init__(self, workspace: Workspace, world: Simulator, url: str, start: datetime) -> None:
        self._workspace, self._world = workspace, world
        self._http = httpx.Client(base_url=url, timeout=300, trust_env=False)
        self.time = start
        self.rows_sent = 0

    def served_version(self) -> str | None:
        """The version that answers a request now, if any. This request is logged like any other."""
        reply = self._http.post("/predict", json={"rows": [{}]})
        self.rows_sent += reply.is_success
        return str(reply.json()["version"]) if reply.is_success else None

    def is_logged(self) -> bool:
        """Whether the service has written every row that was sent to the prediction log."""
        logged = partitions.stored(self._workspace.ledger, partitions.PREDICTIONS)
        return sum(partition.rows for partition in logged) >= self.rows_sent

    def send_hour(self, rows: int, *, drift: bool) -> pl.DataFrame:
        """Score an hour's impressions over HTTP and report their clicks. Returns each `click` and `score`."""
        self._workspace.storage.set_clock(max(self.time, self._workspace.now()))
        shown = self._world.impressions(self.time, HOUR, rows, drift=drift)
        request = shown.drop("click", TRUE_PROBABILITY).with_columns(pl.col("time").dt.to_string("%+"))
        reply = self._post("/predict", {"rows": request.to_dicts()})
        feedback = {
            "shown": shown["impression_id"].to_list(),
            "clicked": shown.filter(pl.col("click") == 1)["impression_id"].to_list(),
        }
        self._post("/feedback", feedback)
        self.time += HOUR
        self.rows_sent += rows
        return shown.select("click", score=pl.Series(reply.json()["scores"]))

    def _post(self, route: str, body: object) -> httpx.Response:
        reply = self._http.post(route, json=body)
        if reply.is_error:
            raise ClickgateError(f"The service answered {route} with {reply.status_code}: {reply.text}")
        return reply
