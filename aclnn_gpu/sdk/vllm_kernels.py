"""What stands in for the Ascend C kernels of vllm-ascend's wheel. c/vllm_kernels.c has their C++ names."""

import ctypes

from ..acl._memory import aclrtMemcpy
from ..core.descriptors import AclTensor
from ..core.dtypes import BF16, BOOL, F16, F32, I32, I64, DType
from ..core.enums import aclrtMemcpyKind
from ..core.settings import settings
from ..core.soc import PRODUCT_OF_SOC, Product, chip_of
from ..core.status import declined, invalid
from ..ops import OPERATORS
from ..ops.indexing.vocabulary_kernel import LOCATE
from ..ops.products.adapter_kernels import ADAPT
from ..runtime.allocations import block_at
from ..runtime.virtual import reservation_at
from .entries import executor_for, failing_the_stream, tensor_at

_DTYPES = (F16, BF16)  # by vllm-ascend's numbers
_MOST_ADAPTERS = 256
_KEY_OF_TILING = 12  # its place among the 32-bit words, which begin with the sizes
_FAMILIES = {Product.A2: "Ascend910B", Product.A3: "Ascend910_93"}


def _adapters(address: int, dtype: DType, shape: tuple[int, int], y: int) -> AclTensor:
    """The kernels are not told how many there are. They end with their memory at the latest, and before `y`."""
    size = shape[0] * shape[1] * dtype.itemsize
    end = address + _MOST_ADAPTERS * size
    if reservation := reservation_at(address):
        end = reservation.end_of_mapped(address, end)
    elif (block := block_at(address)) and block.allocation:
        end = min(end, block.allocation.end)
    else:
        raise invalid(f"weight is at {address:#x}; it must be in device memory")
    return tensor_at(address, dtype, (((y if address < y < end else end) - address) // size, *shape))


def adapt(
    name: str,
    handle: int,
    code: int,
    x: int,
    weight: int,
    indices: int,
    choices: int,
    lengths: int,
    runs: int,
    y: int,
    pitch: int,
    first: int,
    tokens: int,
    depth: int,
    features: int,
    scale: float,
) -> None:
    """A kernel that shrinks stores its product in f32. One that expands adds to some columns of y, from `first` on."""
    with failing_the_stream(name, handle) as stream:
        dtype, expands = _DTYPES[code], name.endswith("expand")
        x_dtype, y_dtype = (F32, dtype) if expands else (dtype, F32)
        executor = executor_for(
            ADAPT,
            x=tensor_at(x, x_dtype, (tokens, depth)),
            weight=_adapters(weight, dtype, (features, depth), y),
            indices=tensor_at(indices, I64, (choices,)),
            seqLenOptional=tensor_at(lengths, I64, (runs,)) if lengths else None,
            scale=scale,
            adds=expands,
            yRef=tensor_at(y + first * y_dtype.itemsize, y_dtype, (tokens, features), (pitch, 1)),
        )
        executor.launch_with_workspace(stream)


def platform_fact(key: str) -> str | None:
    """A value of CANN's description of an A2 or an A3, for c/platform.c. No kernel of ours depends on the plan made."""
    chip = chip_of(soc := settings().soc)
    facts = {
        "Short_SoC_version": _FAMILIES.get(PRODUCT_OF_SOC[soc]),
        "core_type_list": "CubeCore,VectorCore",
        **dict.fromkeys(["ai_core_cnt", "cube_core_cnt"], chip.cube_cores),
        "vector_core_cnt": chip.vector_cores,
        "ub_size": chip.unified_buffer_bytes,
        **dict.fromkeys(["l0_a_size", "l0_b_size"], 64 << 10),
        "l0_c_size": 128 << 10,
        "l1_size": 512 << 10,
        "l2_size": 192 << 20,
    }
    return str(facts[key]) if facts.get(key) else None


def multiply_heads(name: str, handle: int, a: int, b: int, c: int, tiling: int) -> None:
    """c[:, h] = a[:, h] @ b[h]. The extension has just copied the sizes to `tiling`, and not through the stream."""
    with failing_the_stream(name, handle) as stream:
        words = (ctypes.c_uint32 * (_KEY_OF_TILING + 1))()
        size = ctypes.sizeof(words)
        aclrtMemcpy(ctypes.addressof(words), size, tiling, size, aclrtMemcpyKind.ACL_MEMCPY_DEVICE_TO_HOST)
        (heads, tokens, depth, features), key = words[:4], words[_KEY_OF_TILING]
        if key >> 2 & 1:
            raise declined('format_mode is "NZ"; aclnn-gpu has only "ND"')
        dtype = _DTYPES[(key >> 4 & 7) - 1]
        executor = executor_for(
            OPERATORS["aclnnBatchMatMul"],
            self=tensor_at(a, dtype, (heads, tokens, depth), (depth, heads * depth, 1)),
            mat2=tensor_at(b, dtype, (heads, depth, features)),
            out=tensor_at(c, dtype, (heads, tokens, features), (features, heads * features, 1)),
        )
        executor.launch_with_workspace(stream)


def locate_tokens(name: str, handle: int, tokens: int, rows: int, mask: int, count: int, *bounds: int) -> None:
    """The kernel takes the tokens for i32, whatever their dtype."""
    with failing_the_stream(name, handle) as stream:
        executor = executor_for(
            LOCATE,
            input=tensor_at(tokens, I32, (count,)),
            **dict(zip(["start", "end", "padding", "addedStart", "addedEnd"], bounds, strict=True)),
            rowsOut=tensor_at(rows, I32, (count,)),
            maskOut=tensor_at(mask, BOOL, (count,)),
        )
        executor.launch_with_workspace(stream)


def refuse(name: str, handle: int) -> None:
    with failing_the_stream(name, handle):
        raise declined(f"aclnn-gpu does not have vllm-ascend's kernel {name}")
