"""Opens verdicts that were stored before every check had an identifier."""

from typing import Any


def identify_check(stored: Any) -> Any:
    """Give a stored check the `kind` and the `rival` that only its title used to tell."""
    if not isinstance(stored, dict) or stored.get("kind") or "name" not in stored:
        return stored
    subject, _, rival = stored["name"].lower().partition(" against the ")
    kind = "quality" if rival and subject != "entropy" else subject.replace(" ", "_")
    return stored | {"kind": kind, "rival": rival or None}
