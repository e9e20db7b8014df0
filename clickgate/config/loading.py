"""Reads a configuration, and turns a wrong setting into a message with the key and the fix."""

import difflib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from clickgate.config import Config
from clickgate.errors import InputError

CONFIG_FILE = "clickgate.yaml"
WORKSPACES_VARIABLE = "CLICKGATE_WORKSPACES"
"""The environment variable that tells an Airflow which workspaces to load."""
PRESETS = ("avazu", "criteo", "demo", "kuairand")


def preset_text(name: str) -> str:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}; choose one of {', '.join(PRESETS)}.")
    return (resources.files("clickgate.config") / "presets" / f"{name}.yaml").read_text(encoding="utf-8")


class _UniqueKeyLoader(yaml.SafeLoader):
    """Plain YAML keeps the last of two equal keys, which would drop a section without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} appears twice; merge the two", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_config(folder: Path) -> Config:
    """Read the settings in a workspace's folder."""
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise InputError(
            f"There is no {CONFIG_FILE} in {folder}. Make a workspace with `clickgate init`, "
            "or name one with -C."
        )
    return parse_config(path.read_bytes(), str(path))


def parse_config(text: str | bytes, origin: str = CONFIG_FILE) -> Config:
    return validate_config(parse_settings(text, origin), origin)


def parse_settings(text: str | bytes, origin: str) -> dict[str, Any]:
    try:
        settings = yaml.load(text, _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{origin} must hold `key: value` settings, such as `columns`.")
    return settings


def validate_config(settings: Mapping[str, Any], origin: str = CONFIG_FILE) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors())
        raise InputError(f"{origin} has a wrong setting:\n{problems}") from None


def override(config: Config, changes: Mapping[str, Any], origin: str = CONFIG_FILE) -> Config:
    """Lay nested `changes` over `config`, and validate the result."""
    return validate_config(_merge(config.model_dump(mode="json", exclude_unset=True), changes), origin)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and value and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if nested else value
        if key in ("entities", "derived", "objectives") and isinstance(
            merged[key], Mapping
        ):  # Null takes one away.
            merged[key] = {name: one for name, one in merged[key].items() if one is not None}
    return merged


def _explain(problem: Mapping[str, Any]) -> str:
    path = problem["loc"]
    key = ".".join(map(str, path))
    message = problem["msg"].removeprefix("Value error, ")
    if not path:
        return str(message)
    if problem["type"] == "extra_forbidden":
        known = _keys_under(path[:-1])
        close = difflib.get_close_matches(str(path[-1]), known, n=1)
        fix = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(known)}"
        return f"{key}: no such setting; {fix}"
    if problem["type"] == "missing":
        return f"{key}: this setting is required; add it"
    if key == "format":
        return f"format: {problem['input']!r} is not one that this release reads; upgrade clickgate"
    found = "" if isinstance(problem["input"], dict) else f" (found {problem['input']!r})"
    return f"{key}: {message}{found}"


def _keys_under(path: tuple[Any, ...]) -> list[str]:
    section: type[BaseModel] = Config
    for step in path:
        if step in section.model_fields:
            annotation = section.model_fields[step].annotation
            options = (annotation, *get_args(annotation))
            section = next((o for o in options if isinstance(o, type) and issubclass(o, BaseModel)), section)
    return list(section.model_fields)
