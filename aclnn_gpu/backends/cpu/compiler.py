"""Builds and caches Numba kernels. The only module that touches Numba's private API."""

import functools
import importlib
import pickle
import re
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from .. import kernel_cache

Entry = Callable[[int, int, int], None]

_SIGNATURE = (numba.int64, numba.int64, numba.int64)


def compile_kernel(builder: str, parameters: tuple[Hashable, ...]) -> Entry:
    """The kernel that `builder`, a "module.function" of kernels/cpu, makes from `parameters`."""
    with global_compiler_lock:
        entry: Entry = _compiled(builder, parameters).entry_point
    return entry


@functools.cache
def _compiled(builder: str, parameters: tuple[Hashable, ...]) -> Any:
    # Numba's own cache is tied to the path of the install, and does not notice edits to inlined functions.
    context = cpu_target.target_context
    key = repr((builder, parameters, numba.__version__, sys.implementation.cache_tag, context.codegen().magic_tuple()))
    if cached := kernel_cache.load(key):
        return CompileResult._rebuild(context, *pickle.loads(cached))
    result = _build(builder, parameters)
    kernel_cache.store(key, dumps(result._reduce()))
    return result


def _build(builder: str, parameters: tuple[Hashable, ...], **options: bool) -> Any:
    module, name = builder.split(".")
    function = getattr(importlib.import_module(f"aclnn_gpu.kernels.cpu.{module}"), name)(*parameters)
    # Symbols must differ between kernels, even those that different processes compiled.
    function.__qualname__ = re.sub(r"\W+", "_", f"{name}{parameters}")
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options)(function)
    dispatcher.compile(_SIGNATURE)
    return dispatcher.overloads[_SIGNATURE]


def compile_object(builder: str, parameters: tuple[Hashable, ...]) -> tuple[str, bytes]:
    """The kernel's symbol and object file, for a linker. It takes two pointers for its outcome before its arguments."""
    result = _build(builder, parameters, no_cpython_wrapper=True)
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, reloc="pic", codemodel="default")
    return result.fndesc.mangled_name, machine.emit_object(llvm.parse_assembly(result.library.get_llvm_str()))
