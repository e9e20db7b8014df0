import subprocess
import sys

import psutil

from clickgate.runtime.children import child

# A child whose own child leaves the process group, as Airflow's tasks do.
FAMILY = """
import os, subprocess, time
print(os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
time.sleep(600)
"""
PARENT = f"""
import sys, time
from clickgate.runtime.children import child
with child([sys.executable, "-c", {FAMILY!r}]):
    time.sleep(600)
"""


def survivors(family):
    _, alive = psutil.wait_procs(family, timeout=60)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_a_child_s_exit_status_comes_through():
    with child([sys.executable, "-c", "raise SystemExit(7)"]) as process:
        assert process.wait() == 7


def test_children_end_when_their_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        family = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        parent.kill()
    assert len(family) == 2
    assert survivors(family) == []
