"""Writes the pages of the reference that come from the code: `python docs/reference/generate.py [FOLDER]`."""

import ast
import dataclasses
import inspect
import itertools
import json
import os
import re
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
import typer
from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

import clickgate
from clickgate.cli.app import app
from clickgate.config import Config
from clickgate.config.loading import CONFIG_FILE, preset_text
from clickgate.config.values import format_duration

Blocks = Iterator[str]
NOTICE = "<!-- Generated from the code by `make reference`. Edit the docstrings there, not this page. -->"
MODULE_PREFIX = re.compile(r"\b(?:[a-z_]+\.)+(?=\w)")
BOUNDS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}


def commands() -> Blocks:
    group: Any = typer.main.get_command(app)
    yield "# Commands"
    yield (
        "[Use clickgate from scripts](../guides/scripting.md) covers output and exit statuses. "
        "`-C` and `--json` may stand before or after any command."
    )
    yield _parameters(group.params)
    for name, command in group.commands.items():
        own = [one for one in command.params if one.opts[0] not in ("-C", "--json")]
        usage = [_usage(one) if one.required else f"[{_usage(one).strip('[]')}]" for one in own]
        yield f"## {name}"
        yield _code(
            "text", textwrap.fill(" ".join(["clickgate", name, *usage]), 90, subsequent_indent="    ")
        )
        yield inspect.cleandoc(command.help)
        yield _parameters(own)


def _usage(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return f"{value}..." if parameter.nargs == -1 and not value.endswith("...") else value
    # A space that does not break keeps an option on one line with its value.
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]}\N{NO-BREAK SPACE}{value}"


def _parameters(parameters: list[Any]) -> str:
    return "\n".join(
        _item(_usage(one).strip("[]"), f"default `{one.default}`" if one.default else "", one.help)
        for one in parameters
        if one.help or one.default
    )


def settings() -> Blocks:
    yield "# Settings"
    yield (
        "These are the keys of a workspace's `clickgate.yaml`. An unknown or wrong one is refused with its "
        "key and the fix. A duration is written as `30s`, `15m`, `6h` or `7d`. `${NAME}`, where a setting "
        "takes it, is read from the environment at the moment of use, so no secret is stored with a model."
    )
    yield "## Top level"
    yield from _section(Config, "")


def _section(model: type[BaseModel], prefix: str) -> Blocks:
    docs, items, inner = _attribute_docs(model), [], {}
    for name, field in model.model_fields.items():
        section = next((kind for kind in _parts(field.annotation) if _is_record(kind)), None)
        if section:
            inner[prefix + name + (".NAME" if get_origin(field.annotation) is dict else "")] = name, section
        elif name not in docs:
            raise SystemExit(f"The setting {prefix}{name} has no docstring.")
        else:
            items.append(_item(prefix + name, _default_and_limits(field), docs[name]))
    yield inspect.getdoc(model) or ""
    yield "\n".join(items)
    for path, (name, section) in inner.items():
        yield f"{'###' if prefix else '##'} {path}"
        yield docs.get(name, "")
        yield from _section(section, f"{path}.")


def _default_and_limits(field: FieldInfo) -> str:
    notes = ["required"] if field.is_required() else []
    if isinstance(field.default, timedelta):
        notes.append(f"default `{format_duration(field.default)}`")
    elif not notes and field.default not in (None, (), {}):
        shown = field.default if isinstance(field.default, str) else json.dumps(field.default)
        notes.append(f"default `{shown}`")
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    for option in schema.get("anyOf", [schema]):
        notes += [f"{words} {option[key]:,}" for key, words in BOUNDS.items() if key in option]
        if "enum" in option:
            notes.append("one of " + ", ".join(f"`{choice}`" for choice in option["enum"]))
    return "; ".join(notes)


def service() -> Blocks:
    from prometheus_client.metrics import MetricWrapperBase

    from clickgate.serving import metrics
    from clickgate.serving.service import Clickgate

    yield "# Routes and metrics"
    yield (
        "[Serve a model](../guides/serving.md) shows these in use, with the probes, errors and limits. "
        "A running service describes itself at `/openapi.json`."
    )
    for api in Clickgate.apis.values():
        yield f"## POST {api.route}"
        yield inspect.cleandoc(api.doc)
        for title, key in (("The request has:", "body"), ("The reply has:", "return")):
            yield title
            yield "\n".join(_keys(msgspec.inspect.type_info(api.func.__annotations__[key]), key == "body"))
    yield "## GET /metrics"
    items = []
    public = (value for name, value in vars(metrics).items() if not name.startswith("_"))
    declared = [value for value in public if isinstance(value, MetricWrapperBase)]
    # The histogram of scores is put together only when `/metrics` is read.
    for metric in (*declared, *metrics.Exposition(()).collect()):
        (family,) = metric.describe() if metric in declared else [metric]
        name = family.name + ("_total" if family.type == "counter" else "")
        labels = ", ".join(f"`{label}`" for label in metric._labelnames)  # no public name holds them
        items.append(_item(name, family.type + (labels and f" by {labels}"), family.documentation))
    yield "\n".join(dict.fromkeys(items))


def _keys(struct: Any, is_request: bool, prefix: str = "") -> Blocks:
    for field in struct.fields:
        kind, description = _json_type(field.type)
        yield _item(
            prefix + field.name, kind + ("; required" if is_request and field.required else ""), description
        )
        element = getattr(getattr(field.type, "type", field.type), "item_type", None)
        if isinstance(element, msgspec.inspect.StructType):
            yield from _keys(element, is_request, f"{field.name}[].")


def _json_type(info: Any) -> tuple[str, str]:
    """A type of msgspec's in a few words, and its description."""
    if isinstance(info, msgspec.inspect.Metadata):
        return _json_type(info.type)[0], (info.extra_json_schema or {}).get("description", "")
    if isinstance(info, msgspec.inspect.ListType):
        kind, description = _json_type(info.item_type)
        return f"list of {kind}", description
    if isinstance(info, msgspec.inspect.UnionType):
        options = [_json_type(one) for one in info.types if not isinstance(one, msgspec.inspect.NoneType)]
        return " or ".join(kind for kind, _ in options), options[0][1]
    name = type(info).__name__.removesuffix("Type").lower()
    return {"dict": "object", "struct": "object", "str": "string", "datetime": "time"}.get(name, name), ""


def dags() -> Blocks:
    yield "# DAGs"
    yield (
        "[Run the loop in Airflow](../guides/airflow.md) shows these in use. "
        "A program that starts a run gives the form's fields in its `conf`, "
        "whatever Airflow's `dag_run_conf_overrides_params` says. "
        "A field that the form does not have fails the run."
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AIRFLOW_HOME"] = folder
        Path(folder, CONFIG_FILE).write_text(preset_text("demo"))
        for name, dag in clickgate.airflow_dags(folder).items():
            yield f"## {name}"
            yield dag.doc_md.strip()
            yield "Its tasks: " + ", ".join(f"`{task.task_id}`" for task in dag.topological_sort()) + "."
            fields = {key: dag.params.get_param(key) for key in dag.params}
            yield "Its form:" if fields else ""
            yield "\n".join(
                _item(key, _form_field(one.schema), one.description) for key, one in fields.items()
            )


def _form_field(schema: dict[str, Any]) -> str:
    choices = ", ".join(f"`{choice}`" for choice in schema.get("enum", ()) if choice is not None)
    return f"*{schema['title']}*" + (choices and f"; one of {choices}")


def python() -> Blocks:
    yield "# Python API"
    yield (
        "These names of `clickgate` are the whole public API. Every sub-module is internal and may change. "
        "[Use clickgate from scripts](../guides/scripting.md) shows how they fit together, and "
        "[Results](results.md) lists what they return."
    )
    for name in sorted(set(clickgate.__all__) - {"__version__"}, key=lambda name: (name[0].isupper(), name)):
        thing = getattr(clickgate, name)
        yield f"## {name}"
        yield from _callable(name, thing)
        if inspect.isclass(thing):
            for member, value in vars(thing).items():
                if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                    yield f"### {name}.{member}"
                    yield from _callable(member, value)


def _callable(name: str, thing: Any) -> Blocks:
    if inspect.isfunction(thing):
        signature = inspect.signature(thing)
        bare = [
            one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"
        ]
        call = f"{name}{inspect.Signature(bare)}"
        yield _code("text", textwrap.fill(call, 90, subsequent_indent="    "))
    for block in (inspect.getdoc(thing) or "").split("\n\n"):
        yield _code("python-console", textwrap.dedent(block)) if block.lstrip().startswith(">>>") else block
    if inspect.isfunction(thing):
        for kind in filter(_is_record, _parts(signature.return_annotation)):
            yield f"It returns [`{kind.__name__}`](results.md#{kind.__name__.lower()})."


def results() -> Blocks:
    yield "# Results"
    yield (
        "Each function of the [Python API](python.md) returns one of these frozen values. "
        "A command's `--json` prints the fields of the same value, under the same names."
    )
    public = (getattr(clickgate, name) for name in clickgate.__all__)
    waiting = [inspect.signature(thing).return_annotation for thing in public if inspect.isfunction(thing)]
    found = {}
    while waiting:
        for kind in filter(_is_record, _parts(waiting.pop())):
            if kind not in found and not kind.__module__.startswith("clickgate.config"):
                found[kind] = _attributes(kind)
                waiting += found[kind].values()
    for kind in sorted(found, key=lambda kind: (kind.__name__, kind.__module__)):
        docs = _attribute_docs(kind)
        yield f"## {kind.__name__}"
        yield ast.get_docstring(_source(kind)) or ""
        yield "\n".join(
            _item(name, _type_name(one, found), docs.get(name)) for name, one in found[kind].items()
        )


def _attributes(kind: type) -> dict[str, Any]:
    """A result's fields and public properties, with their types."""
    if issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
    else:
        fields = {field.name: field.type for field in dataclasses.fields(kind)}
    properties = {
        name: one for name, one in vars(kind).items() if isinstance(one, property) and name[0] != "_"
    }
    return fields | {name: inspect.signature(one.fget).return_annotation for name, one in properties.items()}


def _type_name(annotation: Any, listed: dict[type, Any]) -> str:
    name = annotation.__name__ if type(annotation) is type else str(annotation)
    links = [
        f"[{one.__name__}](#{one.__name__.lower()})"
        for one in _parts(annotation)
        if _is_record(one) and one in listed
    ]
    if _is_record(annotation):
        return links[0] if links else f"`{annotation.__name__}`"
    return "; see ".join([f"`{MODULE_PREFIX.sub('', name)}`", *links])


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _is_record(kind: Any) -> bool:
    is_class = inspect.isclass(kind) and get_origin(kind) is None
    return is_class and (issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind))


def _source(kind: type) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]


def _attribute_docs(kind: type) -> dict[str, str]:
    """The docstrings of a class's properties, and those under its attributes, which Python does not keep."""
    docs = {}
    for base in reversed([one for one in kind.__mro__ if one.__module__.startswith("clickgate")]):
        docs |= {name: one.__doc__ for name, one in vars(base).items() if isinstance(one, property)}
        for attribute, below in itertools.pairwise(_source(base).body):
            if isinstance(attribute, ast.AnnAssign) and isinstance(below, ast.Expr):
                docs[ast.unparse(attribute.target)] = ast.literal_eval(below.value)
    return docs


def _item(name: str, note: str, text: str | None) -> str:
    return f"- **`{name}`**" + (note and f" ({note})") + (f": {' '.join(text.split())}" if text else "")


def _code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def main(folder: Path) -> None:
    for page in (commands, settings, service, dags, python, results):
        text = "\n\n".join([NOTICE, *filter(None, page())]).replace("\N{NO-BREAK SPACE}", " ")
        (folder / f"{page.__name__}.md").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
