"""The levels of x86-64 that a library can be built for, and how it finds out whether a CPU has its level."""

import platform
import sys
from typing import NamedTuple

from llvmlite import binding

from clickgate.errors import InputError, RefusedError


def _bits(*places: int) -> int:
    return sum(1 << place for place in places)


class Cpu(NamedTuple):
    name: str
    feature: str
    """LLVM's name for the level's widest vectors."""
    lanes: int
    basic: int
    """The bits that CPUID must give in ECX of leaf 1."""
    extended: int = 0
    """Those in EBX of leaf 7."""
    registers: int = 0
    """Those of XCR0, which say that the operating system saves the wide registers."""


_V2 = Cpu("x86-64-v2", "sse4.2", 8, _bits(0, 9, 13, 19, 20, 23))
_V3 = Cpu("x86-64-v3", "avx2", 8, _V2.basic | _bits(12, 22, 27, 28, 29), _bits(3, 5, 8), 0x06)
_V4 = Cpu("x86-64-v4", "avx512f", 16, _V3.basic, _V3.extended | _bits(16, 17, 28, 30, 31), 0xE6)
LEVELS = {cpu.name: cpu for cpu in (_V2, _V3, _V4)}


def named(name: str) -> Cpu:
    """The level of that name. `native` is the highest that this machine has."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise RefusedError("The native library is built on Linux on x86-64, and for it. Export ONNX instead.")
    if name == "native":
        return [cpu for cpu in LEVELS.values() if runs_here(cpu)][-1]
    if name not in LEVELS:
        raise InputError(f"--cpu: choose {', '.join(LEVELS)} or native, not {name!r}.")
    return LEVELS[name]


def runs_here(cpu: Cpu) -> bool:
    return bool(binding.get_host_cpu_features().get(cpu.feature))
