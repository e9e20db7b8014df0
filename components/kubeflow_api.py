"""Calls to the Kubeflow Pipelines API that have a time limit, outlast an outage and use today's token."""

import logging
import ssl
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import kfp
import tenacity
import urllib3
from kfp_server_api import ApiException

from clickgate.config.addresses import with_environment
from clickgate.config.operations import Kubeflow
from clickgate.errors import ClickgateError, InputError

logger = logging.getLogger(__name__)

REQUEST_SECONDS, RETRY_SECONDS = 60.0, 5.0
_FAULTS = (ApiException, urllib3.exceptions.HTTPError, TimeoutError)

Answer = TypeVar("Answer")


class _Client(kfp.Client):
    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """Ask once, through a private member: kfp has no setting for this.

        Its own method, which its constructor calls, retries a refused token and then reports a timeout.
        """
        return self._healthz_api.healthz_service_get_healthz()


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
            before_sleep=lambda _: logger.info("Kubeflow is not answering; trying again"),
            reraise=True,
        )
        try:
            return attempts(self._within_the_limit, action)
        except _FAULTS as error:
            if distrust := _distrust(error):
                raise InputError(
                    f"The certificate of Kubeflow at {self._settings.host} is not trusted "
                    f"({distrust.verify_message}). If a private CA signed it, name that CA's certificate in "
                    "kubeflow.ca_file."
                ) from None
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
                client = _Client(
                    settings.host,
                    namespace=settings.namespace or "kubeflow",
                    existing_token=token,
                    ssl_ca_cert=self._certificates(),
                )
            self._clients = {token: client}
        return self._clients[token]

    def _certificates(self) -> str | None:
        """The file of CAs to trust. By itself kfp reads neither the system's list nor SSL_CERT_FILE."""
        if not self._settings.ca_file:
            return ssl.get_default_verify_paths().cafile
        path = with_environment(self._settings.ca_file, "kubeflow.ca_file")
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            raise InputError(f"kubeflow.ca_file: {path} cannot be read as certificates: {error}") from None
        return path

    def _token(self) -> str | None:
        if self._settings.token_file:
            try:
                return Path(self._settings.token_file).read_text(encoding="utf-8").strip()
            except OSError as error:
                raise InputError(f"kubeflow.token_file cannot be read: {error}") from None
        return self._settings.token and with_environment(self._settings.token, "kubeflow.token")


def _may_pass(error: BaseException) -> bool:
    """Whether to try again. A refused token counts, since it may be about to be replaced."""
    if isinstance(error, ApiException):
        return not error.status or error.status in (401, 429) or error.status >= 500
    return isinstance(error, _FAULTS) and not _distrust(error)


def _distrust(error: BaseException) -> ssl.SSLCertVerificationError | None:
    """The failed check of a certificate behind `error`, if there is one. urllib3 wraps it twice."""
    causes = getattr(getattr(error, "reason", None), "args", ())
    return next((cause for cause in causes if isinstance(cause, ssl.SSLCertVerificationError)), None)


def _cause(error: Exception) -> str:
    if isinstance(error, ApiException):
        return f"{error.status} {error.reason}: {str(error.body or '').strip()[:500]}".removesuffix(": ")
    return str(error) or f"no answer in {REQUEST_SECONDS:g} seconds"
