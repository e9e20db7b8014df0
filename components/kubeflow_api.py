"""Calls to the Kubeflow Pipelines API that have a time limit, outlast an outage and use today's token."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

import kfp
import tenacity
import urllib3
from kfp_server_api import ApiException

from clickgate.config.operations import Kubeflow
from clickgate.errors import ClickgateError, InputError
from clickgate.runtime.progress import say
from clickgate.storage.workspace import with_environment

REQUEST_SECONDS, RETRY_SECONDS = 60.0, 5.0
_FAULTS = (ApiException, urllib3.exceptions.HTTPError, TimeoutError)

Answer = TypeVar("Answer")


class KubeflowApi:
    def __init__(self, settings: Kubeflow) -> None:
        self._settings = settings
        self._clients: dict[str | None, kfp.Client] = {}

    def call(self, action: Callable[[kfp.Client], Answer], *, patience: float) -> Answer:
        """`action` is done again, for up to `patience` seconds, while the fault may be a passing one."""
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_delay(patience),
            wait=tenacity.wait_exponential(RETRY_SECONDS, max=12 * RETRY_SECONDS),
            before_sleep=lambda _: say("Kubeflow is not answering; trying again"),
            reraise=True,
        )
        try:
            return attempts(self._within_the_limit, action)
        except _FAULTS as error:
            raise ClickgateError(
                f"Kubeflow at {self._settings.host} did not answer as it should: {_cause(error)}. "
                "A rerun picks up a run that is under way."
            ) from None

    def _within_the_limit(self, action: Callable[[kfp.Client], Answer]) -> Answer:
        """kfp's client takes no timeout, so a call that hangs is left behind in its thread."""
        answer: Future[Answer] = Future()

        def work() -> None:
            try:
                answer.set_result(action(self._client()))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return answer.result(REQUEST_SECONDS)

    def _client(self) -> kfp.Client:
        settings, token = self._settings, self._token()
        if token not in self._clients:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                client = kfp.Client(
                    settings.host, namespace=settings.namespace or "kubeflow", existing_token=token
                )
            self._clients = {token: client}
        return self._clients[token]

    def _token(self) -> str | None:
        if self._settings.token_file:
            try:
                return Path(self._settings.token_file).read_text(encoding="utf-8").strip()
            except OSError as error:
                raise InputError(f"kubeflow.token_file cannot be read: {error}") from None
        return self._settings.token and with_environment(self._settings.token, "kubeflow.token")


def _may_pass(error: BaseException) -> bool:
    """A token that has expired may be about to be replaced."""
    if isinstance(error, ApiException):
        return not error.status or error.status in (401, 429) or error.status >= 500
    return isinstance(error, _FAULTS)


def _cause(error: Exception) -> str:
    if isinstance(error, ApiException):
        return f"{error.status} {error.reason}: {str(error.body or '').strip()[:500]}".removesuffix(": ")
    return str(error) or f"no answer in {REQUEST_SECONDS:g} seconds"
