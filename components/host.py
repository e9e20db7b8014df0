"""One interpreter for all the components of a local run, so that torch, Feast and the kernels load once.

kfp's runner starts `python3 -m MODULE ARGUMENTS` for each component, and has no public way to do otherwise.
So the `python3` that it finds passes those words here through a named pipe, and waits while this process runs
the module. On 60,000 Criteo rows a training takes 88 CPU seconds this way, and 116 without it.
"""

import gc
import json
import os
import runpy
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clickgate.config.families import ONLINE_FAMILY
from clickgate.runtime.importing import claim_process, large_imports
from clickgate.runtime.progress import forwarding

ORDER_FILE = "order.json"
"""It appears in the host's folder when there is a pipeline to run."""
_REQUESTS, _REPLIES = Path("requests"), Path("replies")


def serve(runner_command: Sequence[str]) -> int:
    """Start the runner, run its components and return its exit status. One that fails ends this process."""
    os.mkfifo(_REQUESTS)
    os.mkfifo(_REPLIES)
    runner = subprocess.Popen(runner_command)

    def end_with_runner() -> None:
        runner.wait()
        _REQUESTS.write_bytes(b"")

    threading.Thread(target=end_with_runner, daemon=True).start()
    os.environ["_KFP_RUNTIME"] = "true"  # as for any component: kfp then leaves its compiler and client out
    claim_process()
    with large_imports():
        _load_tools()
    while words := _REQUESTS.read_bytes().split(b"\0")[1:-1]:
        with _REPLIES.open("w", encoding="utf-8") as reply:
            sys.argv = list(map(os.fsdecode, words))
            runpy.run_module(sys.argv[0], run_name="__main__")
            print("done", file=reply)
        gc.collect()  # the next component needs the memory
    return runner.wait()


def relay_python(folder: Path) -> None:
    """Put the relaying `python3` first on the runner's path. Call it while still in the host's folder."""
    requests, replies = (shlex.quote(str(pipe.resolve())) for pipe in (_REQUESTS, _REPLIES))
    script = f"""#!/bin/sh\nprintf '%s\\0' "$@" > {requests} && read -r done < {replies}\n"""
    folder.mkdir(exist_ok=True)
    (folder / "python3").write_text(script, encoding="utf-8")
    (folder / "python3").chmod(0o755)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    # The runner puts `sys.executable`, unquoted, in place of `python3` in every argument. With this value it
    # changes nothing, and the script above is found.
    sys.executable = "python3"


def _load_tools() -> None:
    """Import the large tools while the runner starts, or while there is no order yet."""
    import clickgate.components.tasks
    from clickgate.feature_repo.access import load_join_tools

    if _may_run({"build_dataset", "gate"}, lambda config: config["entities"]):
        load_join_tools()
    if _may_run({"train", "prune", "compile_model"}, lambda config: config["model"] != ONLINE_FAMILY):
        import clickgate.training.networks.fit  # noqa: F401


def _may_run(steps: set[str], needs_the_tool: Callable[[dict[str, Any]], object]) -> bool:
    """False once the order shows that none of these steps will run with settings that need the tool."""
    if not Path(ORDER_FILE).exists():
        return True
    order = json.loads(Path(ORDER_FILE).read_bytes())
    return bool(needs_the_tool(order["job"]["config"])) and not steps.isdisjoint(order["steps"])


if __name__ == "__main__":
    with forwarding(sys.stderr.write):
        sys.exit(serve(sys.argv[1:]))
