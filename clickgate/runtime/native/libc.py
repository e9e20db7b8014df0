"""The functions of Linux's C library that kernels call. A pointer is passed as its address."""

import mmap as modes
import os
from typing import Any

from numba import types

READ_ONLY, FROM_THE_END, MAY_WRITE, FAILED = os.O_RDONLY | os.O_CLOEXEC, os.SEEK_END, os.W_OK, -1
READ_AND_WRITE, PRIVATE = modes.PROT_READ | modes.PROT_WRITE, modes.MAP_PRIVATE
ZEROS = modes.MAP_PRIVATE | modes.MAP_ANONYMOUS | 0x4000
"""Memory that is only paid for where it is touched. The number is MAP_NORESERVE."""

_WORD, _INT = types.intp, types.int32
_Function: Any = types.ExternalFunction

access = _Function("access", _INT(_WORD, _INT))
calloc = _Function("calloc", _WORD(_WORD, _WORD))
close = _Function("close", _INT(_INT))
free = _Function("free", types.void(_WORD))
lseek = _Function("lseek", _WORD(_INT, _WORD, _INT))
memcpy = _Function("memcpy", _WORD(_WORD, _WORD, _WORD))
mmap = _Function("mmap", _WORD(_WORD, _WORD, _INT, _INT, _INT, _WORD))
munmap = _Function("munmap", _INT(_WORD, _WORD))
open_file = _Function("open", _INT(_WORD, _INT))
pread = _Function("pread", _WORD(_INT, _WORD, _WORD, _WORD))
sched_yield = _Function("sched_yield", _INT())
strcmp = _Function("strcmp", _INT(_WORD, _WORD))
strdup = _Function("strdup", _WORD(_WORD))
strtod = _Function("strtod", types.float64(_WORD, _WORD))
time = _Function("time", _WORD(_WORD))
