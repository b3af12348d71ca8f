"""Merges a list of tensors, element by element."""

import functools
from collections.abc import Callable
from operator import add

from ...core.dtypes import I8, I32, I64, U8, widened
from ...core.status import invalid
from ...formula import Value, maximum, minimum
from ...steps import Step, View, mapping
from ..arguments import TensorArgument
from ..checks import broadcast_inputs, require_dtypes, require_same_dtype
from ..declaration import operator
from ..support import A2_ON, BUT_310B, FLOATS, Support

Merge = Callable[[Value, Value], Value]

_NUMBERS = Support((I8, I32, I64, *FLOATS.dtypes))
_MOST_PER_STEP = 4


def _declare(name: str, family: str, support: Support, merge: Merge, noun: str) -> None:
    def plan(tensors: list[TensorArgument], out: TensorArgument) -> list[Step]:
        if not tensors:
            raise invalid("tensors is empty; it must have at least one member")
        require_dtypes(support.here, tensors[0])
        for tensor in (*tensors, out):
            require_same_dtype(tensor, tensors[0])
        views, steps = broadcast_inputs(out, *tensors), list[Step]()
        partial = View.scratch(widened(out.dtype), out.shape)
        while len(views) > _MOST_PER_STEP:
            steps.append(mapping(_merged, partial, merge, *views[:_MOST_PER_STEP]))
            views[:_MOST_PER_STEP] = [partial]
        return [*steps, mapping(_merged, out.view, merge, *views)]

    plan.__doc__ = f"The {noun} of some tensors, which broadcast together."
    operator(name, "const aclTensorList *tensors, aclTensor *out", support, family=family)(plan)


def _merged(merge: Merge, *values: Value) -> Value:
    return functools.reduce(merge, values)


_declare("AddN", "add_n", _NUMBERS.without(I8).on(*A2_ON), add, "sum")
_declare("Sum", "sum", Support((*FLOATS.dtypes, I8, U8, I32), BUT_310B), add, "sum")
_declare("MaxN", "maxn", _NUMBERS, maximum, "greatest")
_declare("MinN", "minn", _NUMBERS, minimum, "least")
