"""The service's GET routes. The page at `/` replaces BentoML's, which loads scripts from other hosts."""

import json

import bentoml
import jinja2
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from clickgate.serving import metrics

_EXAMPLE_CELLS = {
    "numeric": 1.5,
    "categorical": "a",
    "multi": ["a", "b"],
    "vector": None,
    "sparse": {"7": 0.5},
}
_PAGE = jinja2.Template(
    """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<link rel="icon" href="data:,">
<title>clickgate: {{ config.name }}</title>
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
  body { max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
  textarea, pre { box-sizing: border-box; width: 100%; font: 13px/1.4 ui-monospace, monospace }
  pre { white-space: pre-wrap; overflow-wrap: anywhere }
</style>
<h1>clickgate: {{ config.name }}</h1>
<ul>
{% for served in (lineup.members if lineup else ()) %}
  <li><b>{{ served.name }}</b> ({{ served.model.family }}) is the {{ served.role }}
  {%- if served.role == "canary" %}, on {{ "%g" % (100 * lineup.canary_share) }}% of traffic{% endif %}
{% endfor %}
{% if not lineup %}<li>No champion is loaded.{% endif %}
</ul>
<p><a href="openapi.json">OpenAPI</a> · <a href="metrics">Metrics</a> · <a href="readyz">Readiness</a>
<p>A request holds at most {{ "{:,}".format(config.serving.max_rows) }} rows and
{{ "{:,}".format(config.serving.max_body_bytes) }} bytes. What you send from here is logged like any traffic.
{% for path, summary, example in routes %}
<h2>POST {{ path }}</h2>
<p>{{ summary }}
<form action=".{{ path }}">
  <textarea name="body" rows="5" aria-label="Body for {{ path }}">{{ example }}</textarea>
  <button>Send</button>
  <pre aria-live="polite"></pre>
</form>
{% endfor %}
<script>
  for (const form of document.forms) {
    const output = form.querySelector("pre");
    let newest;  // The page shows the outcome of a form's newest request, and never that of an earlier one.
    form.onsubmit = async event => {
      event.preventDefault();
      output.textContent = "Sending...";
      const request = newest = fetch(form.action, {method: "POST", body: form.body.value})
        .then(async reply => `${reply.status} ${await reply.text()}`)
        .catch(error => `The service did not answer: ${error.message}`);
      const outcome = await request;
      if (request === newest) output.textContent = outcome;
    };
  }
</script>
</html>""",
    autoescape=True,
)


async def _front_page(_: Request) -> Response:
    """Show which versions are served, with a form to try each route."""
    service = bentoml.get_current_service()
    config, lineup = service.server.config, service.server.follower.lineup
    schema = lineup.champion.model.schema if lineup else config.log_schema
    row = {field.name: _EXAMPLE_CELLS[field.kind] for field in schema.log_fields}
    item = schema.columns.item or next(reversed(row), "item")
    context = {name: value for name, value in row.items() if name != item}
    examples = {
        "predict": {"rows": [row]},
        "rank": {"context": context, "candidates": [{item: "1"}, {item: "2"}, {item: "3"}], "top_k": 2},
        "feedback": {"shown": ["example-0", "example-1"], "clicked": ["example-1"]},
    }
    apis = service.bento_service.apis
    routes = [(apis[name].route, apis[name].doc, json.dumps(body)) for name, body in examples.items()]
    return HTMLResponse(_PAGE.render(config=config, lineup=lineup, routes=routes))


async def _openapi(_: Request) -> Response:
    """Return the OpenAPI description of the routes. BentoML also serves it at `/docs.json`."""
    return JSONResponse(bentoml.get_current_service().bento_service.openapi_spec.asdict())


# It reads files, so it is a plain function, which Starlette runs in a thread.
def _metrics(_: Request) -> Response:
    """Return the metrics of all workers in Prometheus's text format."""
    return Response(metrics.of_all_workers(), media_type=CONTENT_TYPE_LATEST)


pages = Starlette(
    routes=[Route("/", _front_page), Route("/openapi.json", _openapi), Route("/metrics", _metrics)]
)
