"""Uses a workspace as a user's own scripts would: through commands and HTTP, and nothing internal.

`record.py` takes this tour with a release, and the tests take it again with today's code.
"""

import json
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager

import httpx
from typer.testing import CliRunner

# The keys under these depend on the data or on what training found.
FREE_KEYS = {"sparsity", "facts", "skew", "slices", "left_out", "settings"}
TIME = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(?:\.\d+)?(Z|\+00:00)")
ROW = {"user_id": "u1", "ad_id": "a1", "price": 1.5, "interests": ["sport"]}
REQUESTS = {
    "predict": ("POST", "/predict", {"rows": [ROW]}),
    "no rows": ("POST", "/predict", {"rows": []}),
    "rank": ("POST", "/rank", {"context": ROW, "candidates": [{"ad_id": "a2"}, {"ad_id": "a3"}], "top_k": 1}),
    "feedback": ("POST", "/feedback", {"shown": ["x", 7], "clicked": ["x"], "time": "2026-01-01T00:00:00Z"}),
    "rows left out": ("POST", "/predict", {}),
    "unknown key": ("POST", "/predict", {"rows": [], "extra": 1}),
    "rows of the wrong type": ("POST", "/predict", {"rows": [3]}),
    "not a number": ("POST", "/predict", {"rows": [ROW, ROW | {"price": "dear"}]}),
    "not a time": ("POST", "/rank", {"context": {"time": "noon"}, "candidates": [ROW]}),
    "top_k of zero": ("POST", "/rank", {"candidates": [ROW], "top_k": 0}),
    "too many rows": ("POST", "/predict", {"rows": [{}] * 10_001}),
    "too deep": ("POST", "/predict", {"rows": [{"interests": [[["a"]]]}]}),
    "empty id": ("POST", "/feedback", {"shown": [""]}),
    "not JSON": ("POST", "/predict", "{"),
    **{path: ("GET", path, None) for path in ("/", "/livez", "/healthz", "/readyz", "/metrics")},
    **{path: ("GET", path, None) for path in ("/openapi.json", "/docs.json")},
}


class Commands:
    """Runs commands with `--json`, and keeps the keys that each printed."""

    def __init__(self, root):
        self.root, self.keys = root, {}

    def __call__(self, *arguments, statuses=(0,), called=None):
        from clickgate.cli.app import app

        words = [str(word) for word in ("-C", self.root, "--json", *arguments)]
        with chdir(self.root):
            done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code in statuses, (arguments, done.stdout, done.stderr)
        result = json.loads(done.stdout)
        self.keys.setdefault(called or arguments[0], set()).update(keys_of(result))
        return result


def keys_of(value, path=""):
    """Each value's place and type, such as `.versions[].created time ' ' +00:00`. Null has no type."""
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys_of(None if key in FREE_KEYS else inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys_of(inner, f"{path}[]")
    elif isinstance(value, str):
        spelled = TIME.fullmatch(value)
        yield f"{path} time {spelled[1]!r} {spelled[2]}" if spelled else f"{path} text"
    elif value is not None:
        yield f"{path} {'boolean' if isinstance(value, bool) else 'number'}"


def shown_words(manual):
    """The words in the code spans and code blocks of a manual's pages: the names that it shows."""
    code = re.findall(r"```.*?```|`[^`]+`", "\n".join(manual), re.DOTALL)
    return sorted(set(re.findall(r"-{0,2}\w[\w-]*", " ".join(code))))


def set_clock(root, moment):
    (root / "state").mkdir(exist_ok=True)
    (root / "state" / "clock").write_text(moment)


@contextmanager
def service(root):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "clickgate", "-C", root, "serve", "--port", str(port)]
    with (
        subprocess.Popen(command, cwd=root) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
    ):
        try:
            deadline = time.monotonic() + 300
            while not _is_ready(client):
                assert time.monotonic() < deadline, "the service never became ready"
                assert process.poll() is None, "the service stopped"
                time.sleep(0.2)
            yield client
        finally:
            process.send_signal(signal.SIGINT)


def _is_ready(client):
    try:
        return client.get("/readyz").is_success
    except httpx.TransportError:
        return False


def replies(client):
    """The status of each request, with a reply's keys or an error's very words."""
    found = {}
    for name, (method, path, body) in REQUESTS.items():
        # As `curl --data` sends it: without naming JSON as its type.
        content = body if isinstance(body, str) or body is None else json.dumps(body)
        reply = client.request(method, path, content=content)
        found[name] = {"status": reply.status_code}
        if method == "POST":
            found[name] |= {"keys": sorted(set(keys_of(reply.json())))} if reply.is_success else reply.json()
    return found


def metric_names(client):
    return sorted(set(re.findall(r"^clickgate_\w+", client.get("/metrics").text, re.MULTILINE)))


def flags():
    """Each command's options, and its arguments in order."""
    import typer

    from clickgate.cli.app import app

    group = typer.main.get_command(app)
    return {
        name: sorted(
            flag if parameter.param_type_name == "option" else f"argument {place}"
            for place, parameter in enumerate(command.params)
            for flag in parameter.opts
        )
        for name, command in {"": group, **group.commands}.items()
    }


def settings():
    """Every setting by its path, with the choices of those that have a list of them."""
    from clickgate.config import Config

    schema = Config.model_json_schema()

    def walk(node, path):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        yield path
        yield from (f"{path} = {choice}" for choice in node.get("enum", ()))
        for key, inner in node.get("properties", {}).items():
            yield from walk(inner, f"{path}.{key}".lstrip("."))
        for inner in node.get("patternProperties", {}).values():
            yield from walk(inner, f"{path}.NAME")
        for inner in node.get("anyOf", ()):
            yield from walk(inner, path)

    return sorted(set(walk(schema, "")))


def second_day(run):
    """What a team does next with the recorded workspace, by way of every command that prints a result."""
    seen = {}
    set_clock(run.root, "2026-01-05T03:00:00+00:00")
    seen["monitored"] = run("monitor")
    run("simulate", "later", "--rows", 12_000, "--days", 1, "--first-day", 5)
    set_clock(run.root, "2026-01-07T01:00:00+00:00")
    seen["ingested"] = run("ingest", "later/impressions.csv")
    seen["updated"] = run("update")
    seen["trained"] = run("train")
    version = seen["trained"]["version"]
    run("gate", version)
    run("promote", version, "--canary", 0.2, "--actor", "release-test")
    run("withdraw", version)
    seen["promoted"] = run("promote", version, "--reason", "second day")
    seen["rerun"] = run("run", "later/impressions.csv")
    seen["rolled_back"] = [run("rollback", "--reason", "second day") for _ in range(2)]
    run("unfreeze")
    run("freeze")
    run("snapshot", statuses=(0, 3))
    seen["file"] = run("monitor", "later/impressions.csv", called="monitor FILE")
    seen["history"] = run("history")["history"]
    run("evaluate", "later/impressions.csv")
    run("status")
    run("clean", "--dry-run")
    seen["doctor"] = run("doctor")
    held = run("quarantine")["batches"][0]["id"]
    run("quarantine", held, called="quarantine BATCH")
    run("replay", held)
    run("compare", "--model", "lr")
    run("pipeline", "pipeline.yaml")
    run("package", "v1")
    run("init", "other", "--from", "later/impressions.csv")
    run("promote", "v99", statuses=(2,), called="an error")
    return seen
