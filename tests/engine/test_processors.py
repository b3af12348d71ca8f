"""The CPU's kernels for processors other than this one."""

import platform
from pathlib import Path

import pytest
from harness import run_python

from aclnn_gpu.backends.cpu import compiler, lowering
from bench.compiled import launches_of
from bench.suites import cpu_cases

pytestmark = [pytest.mark.slow, pytest.mark.backend("cpu")]

OLDER = {"haswell": "+avx,+avx2,+f16c,+fma", "x86-64": "+sse2"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize("processor", OLDER)
def test_an_older_x86_gives_the_same_results(processor):
    """The second has no instructions for f16, nor a fused multiply-add."""
    pytest.importorskip("torch")
    code = f"""
        from aclnn_gpu.backends.cpu import compiler
        target = compiler.host()._replace(cpu={processor!r}, features={OLDER[processor]!r})
        compiler.host = lambda: target
        sys.path.append({str(Path(__file__).parents[1] / "operators")!r})
        import reference, test_elementwise, test_quantised_weights
        from cases import EXAMPLES, elementwise
        from example import Call
        for example, dtype in [(e, dtype) for e in elementwise.EXAMPLES for dtype in e.dtypes][::7]:
            with Program() as program:
                test_elementwise.check(program, example, dtype, (3, 131))
        for example in EXAMPLES:
            if example.operator in ("Cat", "DropoutDoMask", "DropoutGenMask", "Multinomial", "ReduceSum", "Softmax"):
                for dtype in example.dtypes:
                    with Program() as program:
                        Call(program, example, dtype).check()
        program = Program()
        a, b = (np.random.default_rng(0).integers(-9, 10, shape).astype("f4") for shape in ((70, 603), (603, 45)))
        for strides in (None, [1, 603]):
            program.run("Mm", program.tensor(a), program.tensor(b, strides), out := program.output((70, 45), "f4"), 0)
            assert_same(out.read(), a @ b)
        for storage, rows in (("int8", 1), ("int4", 1), ("int4", 7)):
            test_quantised_weights.test_weights_are_read_as_they_are_stored(program, storage, True, rows)
        halves = np.arange(2**16, dtype="u2").view("f2")
        for x, dtype in ((halves, "f4"), (np.arange(0, 2**32, 2**12, dtype="u4").view("f4"), "f2")):
            program.run("Cast", program.tensor(x), DTYPE_CODES[np.dtype(dtype)], out := program.output(x.shape, dtype))
            assert_same(out.read(), reference.convert(x, dtype))
    """
    run_python(code)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
def test_products_and_attention_with_narrower_vectors():
    pytest.importorskip("torch")
    code = f"""
        from aclnn_gpu.backends.cpu import attention, compiler, products
        target = compiler.host()._replace(cpu="haswell", features={OLDER["haswell"]!r})
        compiler.host = products.host = attention.host = lambda: target
        sys.path.append({str(Path(__file__).parents[1] / "operators")!r})
        from cases import EXAMPLES
        from example import Call
        names = ("Matmul", "FlashAttentionScore", "FlashAttentionScoreGrad", "WeightQuantBatchMatmulV2")
        for example in EXAMPLES:
            if example.operator in names:
                with Program() as program:
                    Call(program, example, example.dtypes[-1]).check()
    """
    run_python(code)


def test_every_kernel_of_the_benchmark_compiles_for_arm(monkeypatch):
    target = compiler.CpuTarget("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    monkeypatch.setattr("aclnn_gpu.backends.cpu.products.host", lambda: target)
    monkeypatch.setattr("aclnn_gpu.backends.cpu.attention.host", lambda: target)
    launches = [launch for case in cpu_cases() for launch in launches_of(case, lambda step, **_: lowering.lower(step))]
    for kernel in {launch.kernel for launch in launches}:
        code = compiler.object_file(compiler.source_of(kernel, target)[1], target)
        assert code[18] == 183, "an ELF file for AArch64"
        assert not any(routine in code for routine in (b"__extend", b"__trunc", b"__gnu_")), kernel


def test_code_reaches_its_constants_however_far_apart_mappings_land():
    """LLVM's own memory manager may put them more than 2 GiB apart, and then ends the process."""
    code = """
        import mmap
        from aclnn_gpu.backends.cpu import compiler
        from aclnn_gpu.kernels.cpu import softmax
        from aclnn_gpu.core.dtypes import BF16, F16, F32
        near, far = [mmap.mmap(-1, 4096) for _ in range(3000)], []
        for number, types in enumerate((a, b) for a in (F16, BF16, F32) for b in (F16, BF16, F32)):
            far += [mmap.mmap(-1, size, mmap.MAP_PRIVATE, 0) for size in (3 << 30, *[4096] * 1000)]
            for page in near[2900 + 8 * number :][: 1 + number % 3]:  # room for the code, and not for its constants
                page.close()
            assert compiler.address_of(compiler.CpuKernel(softmax.along_rows, types))
    """
    run_python(code)
