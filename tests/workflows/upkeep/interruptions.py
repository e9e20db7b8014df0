"""Stops the code under test at a chosen moment, after which it can write and delete nothing more."""

import functools
import itertools
from contextlib import ExitStack, suppress
from unittest import mock

import sqlalchemy as sa

from clickgate.storage.files import Files


class _Killed(BaseException):
    pass


def interrupted(work, chosen):
    """Whether `work` was stopped. A moment lies before each commit, and each write or deletion of a file."""
    numbers = itertools.count()

    def moment(*_):
        if next(numbers) >= chosen:
            raise _Killed

    def after_a_moment(method):
        @functools.wraps(method)
        def call(*arguments):
            moment()
            return method(*arguments)

        return call

    with ExitStack() as undo, suppress(_Killed):
        for name in ("write", "upload", "remove"):
            undo.enter_context(mock.patch.object(Files, name, after_a_moment(getattr(Files, name))))
        sa.event.listen(sa.Engine, "commit", moment)
        undo.callback(sa.event.remove, sa.Engine, "commit", moment)
        work()
        return False
    return True
