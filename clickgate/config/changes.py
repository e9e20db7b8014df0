"""How two sets of settings differ, and writing a difference into clickgate.yaml."""

import io
import json
from collections.abc import Mapping, MutableMapping
from typing import Any

from clickgate.config.loading import override, parse_config
from clickgate.errors import InputError


def differences(before: Mapping[str, Any], after: Mapping[str, Any], *, prefix: str = "") -> dict[str, str]:
    """Describe each setting that differs in a few words, under its dotted name."""
    found: dict[str, str] = {}
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found |= differences(old, new, prefix=f"{prefix}{key}.")
        elif old != new and not (old in (None, [], {}) and new in (None, [], {})):
            found[prefix + key] = _in_words(prefix + key, old, new)
    return found


def nested(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"a.b": 1}` into `{"a": {"b": 1}}`."""
    found: dict[str, Any] = {}
    for key, value in dotted.items():
        *sections, name = key.split(".")
        section = found
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    return found


def rewritten(text: bytes, changes: Mapping[str, Any]) -> bytes:
    """Lay `changes` over the text of a configuration, and keep its comments and its order."""
    from ruamel.yaml import YAML

    yaml, written = YAML(), io.BytesIO()
    yaml.preserve_quotes, yaml.width = True, 10_000
    settings = yaml.load(text)
    _lay_over(settings, changes)
    yaml.dump(settings, written)
    if parse_config(written.getvalue()) != override(parse_config(text), changes):
        raise InputError(
            f"clickgate.yaml cannot be changed safely. Set these yourself: {json.dumps(changes)}"
        )
    return written.getvalue()


def _lay_over(settings: MutableMapping[str, Any], changes: Mapping[str, Any]) -> None:
    from ruamel.yaml import CommentedSeq

    for key, value in changes.items():
        if isinstance(value, Mapping):
            _lay_over(settings.setdefault(key, {}), value)
        elif isinstance(value, list):
            settings[key] = on_one_line = CommentedSeq(value)
            on_one_line.fa.set_flow_style()
        else:
            settings[key] = value


def _in_words(key: str, old: Any, new: Any) -> str:
    if (
        (key.startswith("derived.") and None in (old, new))
        or isinstance(old, Mapping)
        or isinstance(new, Mapping)
    ):
        return "removed" if new is None else "added"
    lists: list[Any] = [[] if one is None else one for one in (old, new)]
    if all(isinstance(one, list) and all(isinstance(name, str) for name in one) for one in lists):
        was, now = lists
        moved = [*(f"+{n}" for n in now if n not in was), *(f"-{n}" for n in was if n not in now)]
        return " ".join(moved) or "reordered"
    return " → ".join("default" if one is None else json.dumps(one).strip('"') for one in (old, new))
