"""Keeps text from the logs from running as script in any page, served or downloaded."""

import base64
import hashlib
import re
from collections.abc import Callable

from clickgate.errors import ClickgateError

HEADER = "Content-Security-Policy"
WITHOUT_SCRIPTS = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; font-src data:; "
    "base-uri 'none'; form-action 'none'"
)

_REPORT_DATA = re.compile(r"^( *var (?:additional_graphs_)?metric_[0-9a-f]{32} = )(\{.*\});$", re.MULTILINE)
_POLICY_TAG = re.compile(f'<meta http-equiv="{HEADER}"[^>]*>')
_OWN_SCRIPT = re.compile(r"^ *<script>(.*?)</script>$", re.MULTILINE | re.DOTALL)
"""A page's own scripts begin a line. Text from a log cannot: it is inside JSON, which is one line."""


def safe_report(page: str) -> tuple[str, str]:
    """Make one of Evidently's HTML reports safe to open, and return it with the policy to serve it under.

    Evidently puts a report's JSON into a script as it is, where `</script>` in a value would end that script.
    """
    page, found = _REPORT_DATA.subn(lambda line: line[0].replace("<", r"\u003c"), page)
    if found != 2:
        raise ClickgateError("This report is not laid out as Evidently 0.7 does, so it cannot be made safe.")
    policy = f"{WITHOUT_SCRIPTS}; script-src {_script_hashes(page)}"
    page = page.replace("<head>", f'<head><meta http-equiv="{HEADER}" content="{policy}">', 1)
    # The sandbox gives it an origin of its own, so not even Evidently's scripts can act as Airflow's user.
    return page, f"{policy}; sandbox allow-scripts allow-downloads"


def with_other_data(page: str, change: Callable[[str], str]) -> str:
    """A stored report whose JSON has gone through `change`, under the policy that its scripts then need."""
    changed = _REPORT_DATA.sub(lambda line: f"{line[1]}{change(line[2])};", page)
    return page if changed == page else safe_report(_POLICY_TAG.sub("", changed))[0]


def of_ui(page: str) -> str:
    """The policy for the page that starts Evidently's UI."""
    return (
        f"default-src 'self'; script-src 'self' {_script_hashes(page)}; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data: blob:; font-src 'self' data:; base-uri 'none'; form-action 'self'"
    )


def _script_hashes(page: str) -> str:
    digests = (hashlib.sha256(script.encode()).digest() for script in _OWN_SCRIPT.findall(page))
    return " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
