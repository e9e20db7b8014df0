"""Posts alerts to a webhook in Slack's format. What cannot be delivered waits for the next run."""

import html
import time
from collections.abc import Sequence

import httpx

from clickgate.drift.readings import Alert
from clickgate.drift.state import State
from clickgate.errors import InputError
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace, with_environment

PAUSES = (0.0, 1.0, 4.0)
"""Seconds before each attempt."""
_TIMEOUT_SECONDS = 10
_ALERTS_A_MESSAGE = 20


def deliver(workspace: Workspace, state: State) -> State:
    setting = workspace.config.monitoring.webhook
    while setting and state.undelivered:
        alerts = state.undelivered[:_ALERTS_A_MESSAGE]
        try:
            problem = _post(with_environment(setting, "monitoring.webhook"), _message(workspace, alerts))
        except InputError as error:
            problem = str(error)
        if problem:
            say(f"The webhook did not take {len(alerts)} alerts ({problem}); the next run tries again.")
            break
        state = state.but(undelivered=state.undelivered[len(alerts) :]).save(workspace)
    return state


def _message(workspace: Workspace, alerts: Sequence[Alert]) -> str:
    # Slack reads <...> as a link or a mention, and alerts quote values from the log.
    lines = (f"• {html.escape(alert.text, quote=False)}" for alert in alerts)
    return "\n".join([f"clickgate {workspace.config.name}:", *lines])


def _post(address: str, text: str) -> str | None:
    """What went wrong, if anything. The address is a secret, so it is never repeated."""
    problem = None
    for pause in PAUSES:
        time.sleep(pause)
        try:
            reply = httpx.post(address, json={"text": text}, timeout=_TIMEOUT_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = type(error).__name__
        else:
            if reply.is_success:
                return None
            problem = f"HTTP {reply.status_code}"
    return problem
