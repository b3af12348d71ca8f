"""Evidence about attention's GPU kernels that needs no GPU: spills, and whether their products are pipelined."""

import itertools
import re
import sys
from typing import Any

from aclnn_gpu.backends.cuda.lowering import lower
from aclnn_gpu.backends.interface import Launch
from aclnn_gpu.core.descriptors import TensorType, TensorTypes
from aclnn_gpu.core.dtypes import BF16, BOOL, F16, F32, I32, DType
from aclnn_gpu.core.layout import Layout
from aclnn_gpu.ops import MISSING, OPERATORS

from .compiled import inspect
from .pipelining import pipelining_faults, product_loops

FORMS = ("causal", "masked", "paged", "causal gradient", "masked gradient")

_FAR = 2**31 - 1


def tensor(dtype: DType, *shape: int) -> TensorType:
    return TensorType(Layout.row_major(dtype, shape), format=2, offset=0)


def launches_of(name: str, **given: Any) -> list[Launch]:
    """The launches of an operator. Arguments go by their C names less `Optional`, and are otherwise NULL or 0."""
    operator = OPERATORS[f"aclnn{name}"]
    given = {"scaleValue": 0.1, "keepProb": 1.0, "preTokens": _FAR, "nextTokens": _FAR, "inputLayout": "BNSD"} | given
    arguments = [given.get(p.name.removesuffix("Optional"), None if p.is_pointer else 0) for p in operator.parameters]
    return [launch for step in operator.plan(arguments).steps for launch in lower(step, frozenset())]


def attention_launches(form: str, dtype: DType, features: int, tokens: int = 2048, page: int = 128) -> list[Launch]:
    """The launches of one of the FORMS for two prompts, with 32 heads of which four share their keys."""
    query, key = (tensor(dtype, 2, heads, tokens, features) for heads in (32, 8))
    given: dict[str, Any] = {"query": query, "attenMask": tensor(BOOL, 2048, 2048), "sparseMode": 3}
    if form == "paged":
        pages = TensorTypes([tensor(dtype, 2 * tokens // page, page, 8 * features)])
        given |= {"key": pages, "value": pages, "blockTable": tensor(I32, 2, tokens // page), "blockSize": page}
        given |= {"actualSeqLengthsKv": (tokens, tokens - 5), "numHeads": 32, "numKeyValueHeads": 8}
        return launches_of("FusedInferAttentionScoreV3", **given, attentionOut=query)
    if "masked" in form:
        given |= {"attenMask": tensor(BOOL, 2, 1, tokens, tokens), "sparseMode": 0}
    given |= {"key": key, "keyIn": key, "value": key, "headNum": 32, "dy": query, "attentionIn": query}
    given |= dict.fromkeys(["softmaxMax", "softmaxSum"], tensor(F32, 2, 32, tokens, 8))
    given |= dict.fromkeys(["softmaxMaxOut", "softmaxSumOut", "attentionOutOut", "dqOut", "dkOut", "dvOut"], MISSING)
    return launches_of("FlashAttentionScoreGrad" if "gradient" in form else "FlashAttentionScore", **given)


def main() -> None:
    print("\n| Case | Kernel | Warps | Registers | Spilled bytes | Shared bytes | Instructions of each loop | wgmma |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    for form, dtype, features in itertools.product(FORMS, (F16, BF16), (64, 128)):
        name = f"attention {dtype.short}, {form}, {features} features"
        if not re.search(sys.argv[1] if sys.argv[1:] else "", name):
            continue
        for kernel in (launch.kernel for launch in attention_launches(form, dtype, features)):
            if kernel.function.startswith("attention"):
                found, loops = inspect(kernel), ", ".join(str(len(loop)) for loop in product_loops(kernel))
                figures = (kernel.warps, found.registers, found.stack_bytes, found.shared_bytes, loops)
                verdict = "; ".join(pipelining_faults(kernel)) or "pipelined"
                print(f"| {name} | {kernel.function} | {' | '.join(map(str, figures))} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
