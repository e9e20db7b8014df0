"""What `init --from` decided, as a commented clickgate.yaml and as a summary."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from clickgate.runtime.terminal import printable

_WIDTH = 108


@dataclass(frozen=True)
class Proposal:
    about: str
    """The file's format and size."""
    settings: dict[str, Any]
    comments: dict[str, str]
    """Why, by dotted key."""
    left_out: dict[str, str]
    questions: tuple[str, ...]
    """What the file leaves open. Ingest refuses it until a setting answers."""

    def as_yaml(self) -> str:
        lines = [f"# Inferred from {self.about}. Read it through: every line may be changed."]
        lines += [f"# To settle: {question}." for question in self.questions]
        for key, value in self.settings.items():
            lines += [""] * isinstance(value, Mapping) + [*self._entry(key, value, key)]
            if key == "columns" and self.left_out:
                lines.append("  # Left out. They are stored all the same: list one above to use it.")
                lines += [f"  #   {name}: {reason}" for name, reason in self.left_out.items()]
        return "".join(f"{printable(line)}\n" for line in lines)

    def summary(self) -> str:
        lines = [f"Read {self.about}.", f"task: {self.settings['task']}; model: {self.settings['model']}"]
        for section in ("source", "columns", "entities", "split", "gate"):
            for key, value in self.settings.get(section, {}).items():
                if key != "header":
                    lines.append(f"{section}.{key}: {_flow(value)}")
        if "time" not in self.settings["columns"]:
            lines.append("There is no time column, so rows are taken in order.")
        lines += [f"Left out {name}: {reason}." for name, reason in self.left_out.items()]
        lines += [f"To settle before ingesting: {question}." for question in self.questions]
        return "\n".join(map(printable, lines))

    def _entry(self, key: str, value: Any, path: str) -> Iterator[str]:
        indent = "  " * path.count(".")
        if path in self.comments:
            yield f"{indent}# {self.comments[path]}"
        if isinstance(value, Mapping):
            yield f"{indent}{key}:"
            for inner, item in value.items():
                yield from self._entry(inner, item, f"{path}.{inner}")
        elif isinstance(value, list):
            # Lines break between items only: a name's own spaces stand in as NULs meanwhile.
            items = ", ".join(_flow(item).replace(" ", "\0") for item in value)
            opening = f"{indent}{key}: ["
            wrapper = textwrap.TextWrapper(
                _WIDTH, opening, " " * len(opening), break_long_words=False, break_on_hyphens=False
            )
            yield from (line.replace("\0", " ") for line in wrapper.wrap(f"{items}]"))
        else:
            yield f"{indent}{key}: {_flow(value)}"


def _flow(value: Any) -> str:
    """A name is quoted unless YAML reads it back as itself: `no`, `7` and `a: b` are columns too."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and re.fullmatch(r"\w[\w.-]*", value) and yaml.safe_load(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)
