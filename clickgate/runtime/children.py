"""Child processes that cannot outlive their parent, however it dies.

A child runs under a small keeper in a process group of its own. The keeper holds a pipe from the
parent; when that closes, it ends the child and everything that the child started.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from clickgate.runtime.waiting import wait_until

_GRACE_SECONDS = 20


def clickgate_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "clickgate", *map(str, arguments)]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def child(
    command: Sequence[str | Path],
    *,
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
    stdout: IO[Any] | int | None = None,
    stderr: IO[Any] | int | None = None,
) -> Iterator["subprocess.Popen[str]"]:
    """Run `command` for at most the length of the block. The process's exit status is the command's."""
    keeper = subprocess.Popen(
        [sys.executable, "-m", __name__, *map(str, command)],
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        env={**os.environ, **(environment or {})},
        cwd=folder,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    try:
        yield keeper
    finally:
        ask_to_stop(keeper)
        keeper.wait()


def ask_to_stop(process: "subprocess.Popen[str]") -> None:
    if process.stdin:
        process.stdin.close()


def _keep(command: list[str]) -> int:
    import psutil

    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())

    def await_end(wait: Any) -> None:
        wait()
        over.set()

    for wait in (lambda: os.read(0, 1), process.wait):
        threading.Thread(target=await_end, args=(wait,), daemon=True).start()
    wait_until(over.is_set)

    # Some descendants leave the group (Airflow's tasks do), so they are also found by parentage.
    family = psutil.Process().children(recursive=True)
    descendants = [member for member in family if member.pid != process.pid]
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for member in descendants:
            with contextlib.suppress(psutil.Error):
                stop(member)
        _, descendants = psutil.wait_procs(descendants, timeout=3)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    status = process.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_keep(sys.argv[1:]))
