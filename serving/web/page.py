"""The page at `/`. It replaces BentoML's, which loads scripts from other hosts."""

import json
from typing import TYPE_CHECKING

import jinja2

from clickgate.config import Config
from clickgate.config.schema import Schema
from clickgate.serving.web import openapi

if TYPE_CHECKING:
    from clickgate.serving.lineup import Lineup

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
  for (const form of document.forms) form.onsubmit = async event => {
    event.preventDefault();
    const reply = await fetch(form.action, {method: "POST", body: form.body.value});
    form.querySelector("pre").textContent = `${reply.status} ${await reply.text()}`;
  };
</script>
</html>""",
    autoescape=True,
)


def render(config: Config, schema: Schema, lineup: "Lineup | None") -> str:
    routes = [
        (path, openapi.ROUTES[path][2], json.dumps(example))
        for path, example in openapi.examples(schema).items()
    ]
    return _PAGE.render(config=config, lineup=lineup, routes=routes)
