"""Keeps a process that runs for months from holding memory that it has freed."""

import ctypes


def give_back() -> None:
    """Return the free pages in the middle of glibc's heap to the system."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
