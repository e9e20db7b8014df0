"""A PostgreSQL server that lasts as long as a block."""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenacity import Retrying, stop_after_delay, wait_fixed

from clickgate.runtime.children import child, free_port


def programs() -> Path | None:
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


@contextmanager
def running(*databases: str) -> Iterator[dict[str, str]]:
    """The address of each of `databases`."""
    tools, port = programs(), free_port()
    if tools is None:
        raise SystemExit("PostgreSQL's server is not installed.")
    # A folder of its own: PostgreSQL refuses to run as root, and another user may not enter the caller's.
    with tempfile.TemporaryDirectory(prefix="clickgate-postgres-") as folder:
        as_user = []
        if os.geteuid() == 0:
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        first: list[str | Path] = [
            tools / "initdb",
            "--no-sync",
            "--username=clickgate",
            "--auth=trust",
            "--encoding=UTF8",
            "data",
        ]
        subprocess.run([*as_user, *first], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        server: list[str | Path] = [
            tools / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
            "-F",
        ]
        client = ["--host=127.0.0.1", f"--port={port}", "--username=clickgate"]
        with child([*as_user, *server], folder=Path(folder)):
            for attempt in Retrying(stop=stop_after_delay(120), wait=wait_fixed(0.1), reraise=True):
                with attempt:
                    subprocess.run([tools / "pg_isready", "--quiet", *client], check=True)
            for name in databases:
                subprocess.run([tools / "createdb", *client, name], check=True)
            try:
                yield {name: f"postgresql+psycopg://clickgate@127.0.0.1:{port}/{name}" for name in databases}
            finally:
                # On SIGTERM it would wait for every pooled connection to close.
                stop: list[str | Path] = [
                    tools / "pg_ctl",
                    "stop",
                    "--silent",
                    "-D",
                    "data",
                    "--mode=immediate",
                ]
                subprocess.run([*as_user, *stop], cwd=folder, check=True)
