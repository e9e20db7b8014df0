"""The OpenAPI description: the request types, with the served version's columns and the limits in force."""

from typing import Any

import msgspec

from clickgate.config import Config
from clickgate.config.schema import Field, Schema
from clickgate.logs.limits import VALUES_PER_CELL
from clickgate.runtime.release import VERSION
from clickgate.serving.requests import bodies

ROUTES: dict[str, tuple[type, type, str]] = {
    "/predict": (bodies.Predict, bodies.Predictions, "Score rows, in the order given."),
    "/rank": (bodies.Rank, bodies.Ranking, "Score candidates in one context and return the best."),
    "/feedback": (bodies.Feedback, bodies.Stored, "Store which impressions were shown and which clicked."),
}
_PROBLEMS = {
    "400": "The request is wrong; `field` says where.",
    "401": "The server has a token, and the request lacks it.",
    "403": "The server has no token, and the request came from beyond loopback.",
    "413": "The body or one of its lists is over its limit.",
    "503": "No champion is loaded, or feedback could not be stored.",
}
_SCALAR = ["string", "number", "boolean", "null"]
_CELLS: dict[str, dict[str, Any]] = {
    "numeric": {"type": _SCALAR, "description": "A number, or text that spells one."},
    "categorical": {"type": [*_SCALAR, "array"], "description": 'A category: 7, "7" and 7.0 are the same.'},
    "multi": {
        "type": [*_SCALAR, "array"],
        "items": {"type": _SCALAR},
        "maxItems": VALUES_PER_CELL,
        "description": "Several categories, as a list or as separated text.",
    },
    "sparse": {
        "type": [*_SCALAR, "object", "array"],
        "description": 'Pairs, as {"name": value}, as "name:value name:value", or as a list of such tokens.',
    },
}
_EXAMPLE_CELLS = {"numeric": 1.5, "categorical": "a", "multi": ["a", "b"], "sparse": {"7": 0.5}}


def examples(schema: Schema) -> dict[str, dict[str, Any]]:
    row = {field.name: _EXAMPLE_CELLS[field.kind] for field in schema.log_fields}
    item = schema.columns.item or schema.log_fields[-1].name
    context = {name: value for name, value in row.items() if name != item}
    return {
        "/predict": {"rows": [row]},
        "/rank": {"context": context, "candidates": [{item: "1"}, {item: "2"}, {item: "3"}], "top_k": 2},
        "/feedback": {"shown": ["example-0", "example-1"], "clicked": ["example-1"]},
    }


def describe(config: Config, schema: Schema) -> dict[str, Any]:
    paths = {path: {"post": _operation(path, example)} for path, example in examples(schema).items()}
    ready = {"200": {"description": "A champion is loaded."}, "503": {"description": "None is."}}
    paths["/readyz"] = {"get": {"summary": "Readiness.", "security": [], "responses": ready}}
    exposed = {"200": {"description": "Prometheus text.", "content": {"text/plain": {}}}}
    paths["/metrics"] = {"get": {"summary": "Metrics.", "responses": exposed}}
    limits = (
        f"A body holds at most {config.serving.max_body_bytes:,} bytes, "
        f"and a cell is nested at most {bodies.MAX_CELL_DEPTH} deep."
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": f"clickgate: {config.name}", "version": VERSION, "description": limits},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {
            "schemas": _components(schema, config.serving.max_rows),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(path: str, example: dict[str, Any]) -> dict[str, Any]:
    request, reply, summary = ROUTES[path]
    problems = {status: {"description": text, **_json("Problem")} for status, text in _PROBLEMS.items()}
    return {
        "operationId": path.strip("/"),
        "summary": summary,
        "requestBody": {"required": True, **_json(request.__name__, example=example)},
        "responses": {"200": {"description": "Done.", **_json(reply.__name__)}, **problems},
    }


def _components(schema: Schema, max_rows: int) -> dict[str, Any]:
    types = [bodies.Problem, *(kind for request, reply, _ in ROUTES.values() for kind in (request, reply))]
    _, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    components["Row"] = _row(schema)
    components["Rank"]["properties"]["context"] |= _reference("Row")
    for body, name in (("Predict", "rows"), ("Rank", "candidates")):
        components[body]["properties"][name] |= {"items": _reference("Row"), "maxItems": max_rows}
    for name in ("shown", "clicked"):
        components["Feedback"]["properties"][name]["maxItems"] = max_rows
    return components


def _row(schema: Schema) -> dict[str, Any]:
    def cell(field: Field, note: str = "") -> dict[str, Any]:
        return _CELLS[field.kind] | {"description": _CELLS[field.kind]["description"] + note}

    cells = {field.name: cell(field) for field in schema.log_fields}
    cells |= {field.name: cell(field, " Looked up unless given.") for field in schema.store_fields}
    for name, meaning in (
        (schema.columns.time, "Features are joined as of this time; the latest by default."),
        (schema.columns.id, "The impression's id; made up unless given."),
    ):
        if name is not None:
            cells.setdefault(name, {"type": ["string", "number", "null"], "description": meaning})
    note = "An absent column is missing, an unseen value is unknown, and other columns are ignored."
    return {"type": "object", "description": note, "properties": cells}


def _reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(name: str, **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": _reference(name), **more}}}
