"""Writes what `init --from` decided as a commented clickgate.yaml, and as a summary."""

import json
import textwrap
from dataclasses import dataclass, field
from typing import Any

import yaml

from clickgate.runtime.terminal import printable

_NO_TIME = "There is no time column, so rows are taken in order."
_COMMENTS = {
    "source.header": "The file has no header line. Rename a column here and below alike.",
    "columns.impressions": "Rows are aggregated: the label counts the clicks out of this many impressions.",
    "columns.id": "Rows with an id that is already stored are duplicates, so it must be unique across files.",
    "columns.weight": "How much each row counts. If it describes the item, list it under numeric instead.",
    "columns.position": "Trained on, and held fixed when serving.",
    "columns.histories": "Earlier values of that field, oldest first. Any other list goes under multi.",
    "columns.sparse": "name:value pairs without fields, which only fm-ftrl reads.",
    "columns.missing": "Words that stand for no category. NA, if it is not listed, is one like any other.",
    "objectives": "The same model predicts these too. Set `rank_by` to order /rank by a blend of them.",
    "entities": "Feast keeps rolling impression and click counts for each of these. Add side tables here.",
    "clicks.separate": "The impressions have no label. Deliver clicks with --clicks, or to incoming/clicks/.",
    "clicks.wait": "How long after its impression a click counts. Impressions wait so long for their label.",
    "gate.margin": "Suits a log of this size. With millions of rows, use 0.001.",
}


@dataclass(frozen=True)
class Proposal:
    about: str
    """The file's format and size."""
    settings: dict[str, Any]
    left_out: dict[str, str]
    warnings: list[str]
    possible_objectives: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The outcomes that were left out and could be predicted too, each with its entry under `objectives`."""

    def as_yaml(self) -> str:
        lines = [f"# Inferred from {self.about}. Read it through: every line may be changed."]
        lines += [f"# {note}" for note in self._notes()]
        for section, values in self.settings.items():
            is_nested = isinstance(values, dict)
            lines += ["", *_comment(section), f"{section}:"] if is_nested else [f"{section}: {values}"]
            for key, value in values.items() if is_nested else ():
                entry = [*_comment(f"{section}.{key}"), *_entry(key, value, width=100).splitlines()]
                lines += textwrap.indent("\n".join(entry), "  ").splitlines()
            if section == "columns" and self.left_out:
                lines.append("  # Left out. They are stored all the same: list one above to use it.")
                lines += [f"  #   {name}: {reason}" for name, reason in self.left_out.items()]
        if self.possible_objectives:
            lines += ["", "# These outcomes could be predicted too. To use one, list it under `objectives`:"]
            lines += [f"#   {_entry(name, own)}" for name, own in self.possible_objectives.items()]
        return "".join(f"{printable(line)}\n" for line in lines)

    def summary(self) -> str:
        lines = [f"Read {self.about}.", f"task: {self.settings['task']}; model: {self.settings['model']}"]
        for section, values in self.settings.items():
            entries = values.items() if isinstance(values, dict) else ()
            lines += [_entry(f"{section}.{key}", value) for key, value in entries if key != "header"]
        lines += [f"Left out {name}: {reason}." for name, reason in self.left_out.items()]
        if self.possible_objectives:
            lines.append(
                f"Could be further objectives (--objective NAME): {', '.join(self.possible_objectives)}."
            )
        return "\n".join(map(printable, [*lines, *self._notes()]))

    def _notes(self) -> list[str]:
        return [_NO_TIME] * ("time" not in self.settings["columns"]) + [
            f"Warning: {w}." for w in self.warnings
        ]


def _comment(path: str) -> list[str]:
    return [f"# {_COMMENTS[path]}"] if path in _COMMENTS else []


def _entry(key: str, value: Any, width: float = float("inf")) -> str:
    flow = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=width)
    name = (
        key
        if key.replace(".", "_").isidentifier() and yaml.safe_load(key) == key
        else json.dumps(key, ensure_ascii=False)
    )
    return f"{name}: {flow.strip()[1:-1]}"
