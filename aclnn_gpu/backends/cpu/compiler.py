"""Turns kernels into machine code, with llvmlite, and loads it."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import NamedTuple

from llvmlite import binding as llvm

from ...kernels.cpu.code import SYMBOL, Code
from ...kernels.cpu.primitives import Processor
from .. import kernel_cache

_OPTIONS_VERSION = 2  # raise it when the same IR is to give other code


class CpuKernel(NamedTuple):
    """One variant to compile."""

    function: Callable[..., None]  # of kernels/cpu
    parameters: tuple[Hashable, ...] = ()


class CpuTarget(NamedTuple):
    triple: str
    cpu: str
    features: str

    @property
    @functools.cache  # noqa: B019, as there are few targets
    def processor(self) -> Processor:
        features = self.features.split(",")
        if self.triple.startswith(("aarch64", "arm64")):
            return Processor(16, 32, has_f16=True)
        if "+avx512bw" in features:
            return Processor(64, 32, has_f16=True, has_bf16_pairs="+avx512bf16" in features, has_masks=True)
        narrow = Processor(32 if "+avx" in features else 16, 16, has_f16="+f16c" in features)
        # On a Zen 3, asking further ahead made a sum a fifth slower.
        return narrow._replace(prefetch_bytes=512, follows_streams=True) if self.cpu.startswith("znver") else narrow


@functools.cache
def host() -> CpuTarget:
    return CpuTarget(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def source_of(kernel: CpuKernel, target: CpuTarget) -> tuple[str, str]:
    """A symbol that changes only with the machine code, and the IR that defines it."""
    code = Code(target.processor)
    kernel.function(code, *kernel.parameters)
    text = code.text()
    digest = hashlib.sha256(repr((text, target, llvm.llvm_version_info, _OPTIONS_VERSION)).encode()).hexdigest()
    symbol = f"{kernel.function.__name__}_{digest[:32]}"
    return symbol, text.replace(SYMBOL, symbol)


def object_file(source: str, target: CpuTarget, is_for_library: bool = False) -> bytes:
    machine, module = _machine(target, is_for_library), llvm.parse_assembly(source)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # which puts variables in registers
    passes.add_sinking_pass()  # which moves into a rare branch what only that needs
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


@functools.cache
def _machine(target: CpuTarget, is_for_library: bool) -> llvm.TargetMachine:
    return _new_machine(target, is_for_library)


def _new_machine(target: CpuTarget, is_for_library: bool = False) -> llvm.TargetMachine:
    """LLVM's machine for a target.

    On x86, loading may put a kernel's constants any distance from its code. On ARM, llvmlite keeps them near.
    """
    is_far = target.triple.startswith("x86") and not is_for_library
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, reloc="static" if is_far else "pic", codemodel="large" if is_far else "default"
    )


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(host()))


_addresses: dict[str, int] = {}


def address_of(kernel: CpuKernel) -> int:
    """The address of a kernel's code. Unless that is loaded already, it is read from the cache or compiled."""
    symbol, source = source_of(kernel, host())
    if symbol not in _addresses:
        if not (code := kernel_cache.load(symbol)):
            kernel_cache.store(symbol, code := object_file(source, host()))
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        _addresses[symbol] = _engine().get_function_address(symbol)
    return _addresses[symbol]
