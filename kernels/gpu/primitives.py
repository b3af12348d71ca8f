"""Prints a formula as a Triton function, which the kernels here take as an argument. This does not import Triton."""

import hashlib

from aclnn_gpu.core.dtypes import BOOL, F32, UNSIGNED_OF_SIZE, Category, DType
from aclnn_gpu.formula.tracing import Formula, Instruction

PRELUDE = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

from aclnn_gpu.kernels.gpu.elements import look_up
"""

_EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "quotient": "{} // {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "less": "{} < {}",
    "less_or_equal": "{} <= {}",
    "equal": "{} == {}",
    "unequal": "{} != {}",
    "select": "tl.where({}, {}, {})",
    "cast": "{}.to({type})",
    "view": "{}.to({type}, bitcast=True)",
    "absolute": "tl.abs({})",
    "trunc": "libdevice.trunc({})",
    "floor": "tl.floor({})",
    "ceil": "tl.ceil({})",
    "sqrt": "tl.sqrt({})",
    "multiply_add": "tl.fma({}, {}, {})",
    "high_half": "tl.umulhi({}, {})",
    "library": "libdevice.{detail}({operands})",
    "load": "look_up(a{detail}, {}, {})",
}
_ON_F32 = {"divide": "tl.div_rn({}, {})", "sqrt": "tl.sqrt_rn({})"}  # where the plain ones are approximate


def source_of(formula: Formula) -> tuple[str, str]:
    """The name and the Triton text of a formula.

    That function returns a tuple: the results, then the effects that it has.
    """
    lines = []
    for number, positions in enumerate(formula.parameters):
        for part, position in enumerate(positions):
            is_bool = formula.instructions[position].dtype is BOOL  # which may come as a byte
            lines.append(f"v{position} = a{number}{f'[{part}]' * (len(positions) > 1)}{' != 0' * is_bool}")
    lines += [f"v{k} = {_expression(x)}" for k, x in enumerate(formula.instructions) if x.primitive != "parameter"]
    results = [f"({', '.join(f'v{k}' for k in positions)})" for positions in formula.results]
    lines.append(f"return {', '.join(results + [f'v{k}' for k in formula.effects if k is not None])},")
    definition = f"({', '.join(f'a{k}' for k in range(len(formula.parameters)))}):\n    " + "\n    ".join(lines)
    name = f"formula_{hashlib.sha256(definition.encode()).hexdigest()[:16]}"
    return name, f"@triton.jit\ndef {name}{definition}\n"


def source_along_rows(combine: Formula, is_running: bool) -> tuple[str, str]:
    """The name and the text of a function that folds a tuple of tiles.

    `tl.reduce` cannot take a `combine` that came as an argument.
    """
    inner, source = source_of(combine)
    name = f"{'running' if is_running else 'total'}_{inner}"
    body = f"tl.associative_scan(tiles, 1, {inner})" if is_running else f"tl.reduce(tiles, 1, {inner}, keep_dims=True)"
    return name, f"{source}\n\n@triton.jit\ndef {name}(tiles):\n    return {body}\n"


def _expression(instruction: Instruction) -> str:
    primitive, dtype, operands, detail = instruction
    if primitive == "constant":  # by its bits, as Triton has no literal for -0.0 or NaN
        if dtype is BOOL:
            return f"tl.full((), {detail}, tl.int1)"
        return f"tl.full((), {detail}, {_type(UNSIGNED_OF_SIZE[dtype.itemsize])}).to({_type(dtype)}, bitcast=True)"
    pattern = (dtype is F32 and _ON_F32.get(primitive)) or _EXPRESSIONS[primitive]
    names = [f"v{k}" for k in operands]
    return pattern.format(*names, operands=", ".join(names), type=_type(dtype), detail=detail)


def _type(dtype: DType) -> str:
    if dtype.category is Category.BOOL:
        return "tl.int1"
    kind = {"u": "uint", "i": "int", "f": "float", "b": "bfloat"}[dtype.short[0]]
    return f"tl.{kind}{dtype.bits}"
