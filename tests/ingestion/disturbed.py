"""A command in a process of its own, to which something happens at a chosen moment."""

import errno
import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import sqlalchemy as sa

from clickgate.cli.app import app
from clickgate.ingestion.intake import writer

PARTITION_ROWS = 400


def start(root, files, fault=None, moment=0, command="ingest"):
    # Forked from a server that has the slow imports behind it, and no threads.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["great_expectations", "feast", "ibis"])
    process = context.Process(target=_run, args=(str(root), [command, *map(str, files)], fault, moment))
    process.start()
    return process


def run(root, files, fault=None, moment=0, command="ingest"):
    process = start(root, files, fault, moment, command)
    process.join()
    return process.exitcode


def moments(root):
    """What a run with the fault "count", which disturbs nothing, wrote."""
    return (Path(root).parent / f"{Path(root).name}.moments").read_text().splitlines()


def _run(root, arguments, fault, chosen):
    """A moment is the start or the end of writing a stored file, or a write to any database."""
    writer.PARTITION_ROWS = PARTITION_ROWS
    passed, numbers = [], itertools.count(1)

    def moment(name):
        passed.append(name)
        number = next(numbers)
        if fault == "kill" and number == chosen:
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "full" and number >= chosen:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def on_file(event, details):
        is_write = event == "os.rename" or (event == "open" and "w" in str(details[1]))
        if is_write and str(details[0]).startswith(f"{root}/store"):
            moment(event)

    def on_statement(_connection, _cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            moment(" ".join(statement.split()[:3]))

    sys.addaudithook(on_file)
    sa.event.listen(sa.Engine, "after_cursor_execute", on_statement)
    try:
        app(["-C", root, *arguments])
    finally:
        if fault == "count":
            Path(f"{root}.moments").write_text("\n".join(passed))
