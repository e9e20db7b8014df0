"""Finding the processes that a command started, wherever they have moved since."""

import os
import time
import uuid

import psutil

_MARK = "CLICKGATE_TEST_FAMILY"


def marked_environment():
    """An environment whose heirs `survivors` can find."""
    # Airflow retitles its processes, which would otherwise overwrite the environment that /proc shows.
    return os.environ | {_MARK: uuid.uuid4().hex, "SPT_NOENV": "1"}


def family(environment):
    found = []
    for process in psutil.process_iter(["environ", "status"]):
        marked = (process.info["environ"] or {}).get(_MARK) == environment[_MARK]
        if marked and process.info["status"] != psutil.STATUS_ZOMBIE:
            found.append(process)
    return found


def survivors(environment, seconds=0):
    deadline = time.monotonic() + seconds
    while (alive := family(environment)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return [process.cmdline() for process in alive]
