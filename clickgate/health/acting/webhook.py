"""Posts alerts to a webhook in Slack's format. What cannot be delivered waits for a later run."""

import html
import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import httpx
import tenacity
import urllib3

from clickgate.config import Config
from clickgate.config.addresses import with_environment
from clickgate.errors import InputError
from clickgate.health.readings import Alert
from clickgate.health.state import MonitorState
from clickgate.storage.ledger import Ledger

logger = logging.getLogger(__name__)

PAUSE = tenacity.wait_exponential(exp_base=4)
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 10
_LONGEST_SLEEP = 30
"""A run waits out a Retry-After of up to this many seconds, and leaves a longer one to a later run."""
_ALERTS_A_MESSAGE = 20


def deliver(ledger: Ledger, config: Config, state: MonitorState) -> MonitorState:
    """Post the undelivered alerts, and save the state after each message that is taken."""
    setting = config.monitoring.webhook
    if state.webhook_paused_until and datetime.now(UTC) < state.webhook_paused_until:
        logger.info(f"The webhook asked to be left alone until {state.webhook_paused_until:%F %T} UTC.")
        return state
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_worth_retrying_now),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=lambda call: _retry_after(call.outcome.exception() if call.outcome else None) or PAUSE(call),
        reraise=True,
    )
    while setting and (alerts := state.undelivered[:_ALERTS_A_MESSAGE]):
        try:
            retrying(_post, with_environment(setting, "monitoring.webhook"), _message(config, alerts))
        except (InputError, httpx.HTTPError, httpx.InvalidURL) as error:
            logger.info(
                f"The webhook did not take {len(alerts)} alerts ({_cause(error)}); a later run tries again."
            )
            until = datetime.now(UTC) + timedelta(seconds=_retry_after(error))
            return state.but(webhook_paused_until=until).save(ledger)
        state = state.but(undelivered=state.undelivered[len(alerts) :]).save(ledger)
    return state


def _message(config: Config, alerts: Sequence[Alert]) -> str:
    # Slack reads <...> as a link or a mention, and alerts quote values from the log.
    lines = (f"• {html.escape(alert.text, quote=False)}" for alert in alerts)
    return "\n".join([f"clickgate {config.name}:", *lines])


def _post(address: str, text: str) -> None:
    httpx.post(address, json={"text": text}, timeout=_TIMEOUT_SECONDS).raise_for_status()


def _is_worth_retrying_now(error: BaseException) -> bool:
    return isinstance(error, httpx.HTTPError) and _retry_after(error) <= _LONGEST_SLEEP


def _retry_after(error: BaseException | None) -> float:
    """The seconds that the reply asked us to wait, up to six hours; 0 if it did not say."""
    if not isinstance(error, httpx.HTTPStatusError):
        return 0
    try:
        return urllib3.Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
    except (urllib3.exceptions.InvalidHeader, OverflowError, ValueError):
        return 0


def _cause(error: Exception) -> str:
    """Why a post failed. httpx's own message would repeat the address, which is a secret."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    return str(error) if isinstance(error, InputError) else type(error).__name__
