"""Finds where a text that was written for people names an erased value, and masks it there."""

import re
from typing import Any

from clickgate.ingestion.erasure.erasures import MASK, Erased

_QUOTES = ("'", "&#39;")
_UNMISTAKABLE = re.compile(r"(?=.*[\d@]).{6,}")
"""A value such as `7` or `sport` may stand in a sentence by chance. One of this shape does not."""


def spans_to_mask(text: str, erased: Erased) -> list[tuple[int, int]]:
    """Where the text names an erased value: in quotes, after `column = `, or unmistakably in a sentence."""
    openings = tuple(f"{column} = " for column in erased.columns)
    return [
        (start, end)
        for start, end in erased.spans_in(text)
        if text.endswith(openings, 0, start)
        or (text.endswith(_QUOTES, 0, start) and text.startswith(_QUOTES, end))
        or (" " in text[:start] + text[end:] and _UNMISTAKABLE.fullmatch(text, start, end))
    ]


def masked(value: Any, erased: Erased) -> Any:
    """A text, or a JSON value, with `MASK` wherever it names an erased value."""
    if isinstance(value, dict):
        return {masked(key, erased): masked(inner, erased) for key, inner in value.items()}
    if isinstance(value, list):
        return [masked(inner, erased) for inner in value]
    for start, end in reversed(spans_to_mask(value, erased)) if isinstance(value, str) else ():
        value = value[:start] + MASK + value[end:]
    return value
