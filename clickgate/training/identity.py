"""What makes two trainings the same version: their data, the settings that shape a model, and the code."""

import functools
import hashlib
import json
import re
from typing import Any

from clickgate.config import Config
from clickgate.runtime.folders import folder_of
from clickgate.runtime.release import VERSION
from clickgate.training.builders import builder_for

_PACKAGES = ("config", "feature_repo", "features", "ingestion", "models", "objectives", "scoring", "training")
"""The packages whose code runs between a stored row and a compiled model."""
_PIECES = re.compile(
    r"""(?P<comment>\#[^\n]*)
    | (?P<long>"{3} [^"\\]* (?: (?:\\.|"(?!"")) [^"\\]* )* "{3}
             | '{3} [^'\\]* (?: (?:\\.|'(?!'')) [^'\\]* )* '{3})
    | " [^"\\]* (?: \\. [^"\\]* )* "
    | ' [^'\\]* (?: \\. [^'\\]* )* '
    | (?P<code>[^\#"']+)""",
    re.VERBOSE | re.DOTALL,
)
"""Splits source into comments, triple-quoted strings, other strings, and the code between them."""
_LINE_END = re.compile(r"\s*\n")


@functools.cache
def code_version() -> str:
    """The release and a digest of its training code, such as `0.3.0+3f9a1c07e2`."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        for path in sorted(folder_of(package).rglob("*.py")):
            digest.update(without_prose(path.read_text(encoding="utf-8")).encode())
    return f"{VERSION}+{digest.hexdigest()[:10]}"


def without_prose(source: str) -> str:
    """Python source without its comments, docstrings and blank lines.

    It reads the text itself. `ast` and `tokenize` take several times as long, and what they make of the same
    source differs between releases of Python, which a worker need not share with its sender.
    """
    kept, code, depth = list[str](), "\n", 0
    for piece in _PIECES.finditer(source):
        text, kind = piece[0], piece.lastgroup
        if kind == "code":
            code += text
            depth += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
        elif kind != "comment":
            begins_a_statement = not depth and code.rstrip(" ").endswith("\n")
            if not (kind == "long" and begins_a_statement):
                kept += _LINE_END.sub("\n", code), text
                code = ""
    return "".join([*kept, _LINE_END.sub("\n", code)]).lstrip("\n")


def model_settings(config: Config) -> dict[str, Any]:
    """The settings that shape a model, and no others: a change to any other must not retrain."""
    shared = config.model_dump(mode="json", include={"model", "seed"})
    schema = config.log_schema.model_dump(mode="json")
    return {**shared, **builder_for(config).settings(config), "log_schema": schema}


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
