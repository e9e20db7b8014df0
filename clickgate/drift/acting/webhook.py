"""Posts alerts to a webhook in Slack's format. What cannot be delivered waits for the next run."""

import html
from collections.abc import Sequence

import httpx
import tenacity

from clickgate.drift.readings import Alert
from clickgate.drift.state import MonitorState
from clickgate.errors import InputError
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace, with_environment

PAUSE = tenacity.wait_exponential(exp_base=4)
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 10
_ALERTS_A_MESSAGE = 20


def deliver(workspace: Workspace, state: MonitorState) -> MonitorState:
    setting = workspace.config.monitoring.webhook
    retrying = tenacity.Retrying(stop=tenacity.stop_after_attempt(_ATTEMPTS), wait=PAUSE, reraise=True)
    while setting and (alerts := state.undelivered[:_ALERTS_A_MESSAGE]):
        try:
            retrying(_post, with_environment(setting, "monitoring.webhook"), _message(workspace, alerts))
        except (InputError, httpx.HTTPError, httpx.InvalidURL) as error:
            say(f"The webhook did not take {len(alerts)} alerts ({_cause(error)}); the next run tries again.")
            break
        state = state.but(undelivered=state.undelivered[len(alerts) :]).save(workspace)
    return state


def _message(workspace: Workspace, alerts: Sequence[Alert]) -> str:
    # Slack reads <...> as a link or a mention, and alerts quote values from the log.
    lines = (f"• {html.escape(alert.text, quote=False)}" for alert in alerts)
    return "\n".join([f"clickgate {workspace.config.name}:", *lines])


def _post(address: str, text: str) -> None:
    httpx.post(address, json={"text": text}, timeout=_TIMEOUT_SECONDS).raise_for_status()


def _cause(error: Exception) -> str:
    """Not httpx's own message, which repeats the address: that is a secret."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    return str(error) if isinstance(error, InputError) else type(error).__name__
