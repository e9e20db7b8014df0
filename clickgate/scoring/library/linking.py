"""Compiles the kernels ahead of time into one object file, with LLVM alone.

numba fixes its CPU when it is imported, so each object is built by a process of its own.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

from clickgate.errors import ClickgateError
from clickgate.runtime.folders import CORE
from clickgate.scoring.library import cpus, interface_kernel
from clickgate.scoring.library.cpus import Cpu
from clickgate.scoring.library.layout_kernel import Status
from clickgate.storage.files import whole_file

MESSAGES = {
    Status.OK: "Nothing went wrong.",
    Status.CANNOT_READ: "The bundle's file cannot be read.",
    Status.NOT_A_BUNDLE: "The file is not a clickgate bundle.",
    Status.NEWER: "The bundle is from a newer clickgate. Link the library that was exported with it.",
    Status.OTHER_LIBRARY: "The bundle is for another --cpu or release. Link the library exported with it.",
    Status.DAMAGED: "The bundle is damaged or cut short.",
    Status.NO_MEMORY: "There is not enough memory for the bundle.",
    Status.CPU_LACKS: "This CPU lacks instructions of {cpu}. Export again with a lower --cpu.",
    Status.NO_SUCH_COLUMNS: "The model reads none of the columns named.",
    Status.NO_SUCH_OBJECTIVE: "The model does not predict one of the objectives named.",
    Status.BAD_ARGUMENT: (
        "An argument is null, or a column's count is not 0, 1 or the number of rows, "
        "or it has both texts and numbers."
    ),
    Status.TOO_LARGE: "The lists of one row and the context together have too many values.",
}
_ENTRIES = {
    "open": (interface_kernel.open_model, 6),
    "reload": (interface_kernel.reload, 2),
    "score": (interface_kernel.score, 5),
    "close": (interface_kernel.close, 1),
}
"""Each function of the header, with its kernel and the number of its arguments."""


def object_file(cpu: Cpu, cache: Path) -> Path:
    """The library for `cpu`. It is built once for each state of the kernels' source, and kept in `cache`."""
    package, digest = CORE, hashlib.sha256(numba.__version__.encode())
    sources = [
        *package.rglob("*kernel*.py"),
        *package.glob("runtime/native/*.py"),
        Path(__file__),
        Path(cpus.__file__),
    ]
    for source in sorted(sources):
        digest.update(source.read_bytes())
    if not (target := cache / f"{cpu.name}-{digest.hexdigest()[:16]}.o").exists():
        with tempfile.TemporaryDirectory() as empty, whole_file(target) as scratch:
            chosen = {
                "NUMBA_CPU_NAME": cpu.name,
                "NUMBA_CPU_FEATURES": f"+{cpu.feature}",
                "NUMBA_CACHE_DIR": empty,
            }
            command = [sys.executable, "-P", "-m", __name__, cpu.name, str(scratch)]
            built = subprocess.run(command, env=os.environ | chosen, capture_output=True, text=True)
            if built.returncode:
                raise ClickgateError(f"The library could not be compiled: {built.stderr.strip()}")
    return target


def _compiled(cpu: Cpu) -> bytes:
    compiled = {
        name: (kernel.compile((numba.int64,) * count), kernel.overloads[kernel.signatures[-1]])[1]
        for name, (kernel, count) in _ENTRIES.items()
    }
    wrappers = [_wrapper(name, result) for name, result in compiled.items()]
    module = binding.parse_assembly("\n".join([*wrappers, _cpu_check(cpu), _messages(cpu)]))
    module.triple = binding.get_process_triple()
    for result in compiled.values():
        module.link_in(binding.parse_assembly(result.library.get_llvm_str()))
    for symbol in (*module.functions, *module.global_variables):
        if not (symbol.is_declaration or symbol.name.startswith(("clickgate_", "llvm."))):
            symbol.linkage = "internal"
    machine = binding.Target.from_triple(module.triple).create_target_machine(
        cpu.name, opt=3, reloc="pic", codemodel="small"
    )
    binding.initialize_native_asmparser()
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _wrapper(name: str, result: Any) -> str:
    """A C function that calls a kernel, whose first two arguments take its value and its exception."""
    words, kernel = range(len(result.signature.args)), result.fndesc.mangled_name
    arguments = ", ".join(f"i64 %word{place}" for place in words)
    return f"""
        declare i32 @"{kernel}"(ptr, ptr, {", ".join("i64" for _ in words)})
        define i32 @clickgate_{name}({arguments}) #0 {{
          %value = alloca i64
          %exception = alloca ptr
          %can_run = {"call i1 @has_instructions()" if name == "open" else "or i1 true, true"}
          br i1 %can_run, label %run, label %refuse
        run:
          call i32 @"{kernel}"(ptr %value, ptr %exception, {arguments})
          %status = load i32, ptr %value
          ret i32 %status
        refuse:
          ret i32 {Status.CPU_LACKS.value}
        }}"""


def _cpu_check(cpu: Cpu) -> str:
    """It and the wrappers are compiled for the oldest x86-64. XGETBV exists once leaf 1 has passed."""
    cpuid = 'call {i32, i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"'
    return f"""
        attributes #0 = {{ noinline nounwind "target-cpu"="x86-64" "target-features"="+sse2" }}
        define i1 @has_instructions() #0 {{
          %leaf1 = {cpuid}(i32 1, i32 0)
          %basic = extractvalue {{i32, i32, i32, i32}} %leaf1, 2
          %basic_found = and i32 %basic, {cpu.basic}
          %has_basic = icmp eq i32 %basic_found, {cpu.basic}
          %needs_more = and i1 %has_basic, {str(bool(cpu.registers)).lower()}
          br i1 %needs_more, label %more, label %done
        more:
          %leaf7 = {cpuid}(i32 7, i32 0)
          %extended = extractvalue {{i32, i32, i32, i32}} %leaf7, 1
          %extended_found = and i32 %extended, u0x{cpu.extended:x}
          %has_extended = icmp eq i32 %extended_found, u0x{cpu.extended:x}
          %saved = call i32 asm sideeffect "xgetbv", "={{ax}},{{cx}},~{{dx}}"(i32 0)
          %saved_found = and i32 %saved, {cpu.registers}
          %has_saved = icmp eq i32 %saved_found, {cpu.registers}
          %has_all = and i1 %has_extended, %has_saved
          ret i1 %has_all
        done:
          ret i1 %has_basic
        }}"""


def _messages(cpu: Cpu) -> str:
    texts = [*(MESSAGES[status].format(cpu=cpu.name) for status in Status), "That is no status of clickgate."]
    row = f"[{max(map(len, texts)) + 1} x i8]"
    table = ", ".join(
        f'{row} c"{text}' + "\\00" * (max(map(len, texts)) + 1 - len(text)) + '"' for text in texts
    )
    return f"""
        @messages = constant [{len(texts)} x {row}] [{table}]
        define ptr @clickgate_message(i32 %status) #0 {{
          %is_known = icmp ult i32 %status, {len(Status)}
          %place = select i1 %is_known, i32 %status, i32 {len(Status)}
          %text = getelementptr {row}, ptr @messages, i32 %place
          ret ptr %text
        }}"""


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(_compiled(cpus.LEVELS[sys.argv[1]]))
