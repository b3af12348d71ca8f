"""Zeros and ones."""

import functools
from collections.abc import Callable

from ...core.dtypes import F32, F64, U8
from ...formula import Value
from ...steps import LateScalar, Step, View, copy
from ..arguments import TensorArgument
from ..checks import (
    require_broadcasts_into,
    require_same_shape,
)
from ..declaration import operator
from .drawing import P, PhiloxBlock, Source
from .dropout import draw_mask, mask_bytes


def _declare(form: str, prob: str) -> Callable[[P], P]:
    """Declares a Bernoulli operator and its in-place twin.

    The planner gets only the output, since self gives no more than a shape and a dtype.
    """

    def declare(planner: P) -> P:
        def in_place(
            self: TensorArgument, prob: LateScalar | TensorArgument, seed: LateScalar, offset: LateScalar
        ) -> list[Step]:
            return planner(self, prob, seed, offset)

        def plain(
            self: TensorArgument,
            prob: LateScalar | TensorArgument,
            seed: LateScalar,
            offset: LateScalar,
            out: TensorArgument,
        ) -> list[Step]:
            require_same_shape(out, self)
            return in_place(out, prob, seed, offset)

        in_place.__doc__ = plain.__doc__ = planner.__doc__
        named = functools.partial(operator, family="bernoulli", varying="seed offset", overwrites=True)
        rest = f"const {prob} *prob, int64_t seed, int64_t offset"
        named(f"Bernoulli{form}", f"const aclTensor *self, {rest}, aclTensor *out")(plain)
        named(f"InplaceBernoulli{form}", f"const aclTensor *selfRef, {rest}")(in_place)
        return planner

    return declare


@_declare("", "aclScalar")
def bernoulli(out: TensorArgument, prob: LateScalar, seed: LateScalar, offset: LateScalar) -> list[Step]:
    """Stores 1 with a given probability, else 0.

    `offset` must be a multiple of 4. docs/random.md defines the result.
    """
    bits = View.scratch(U8, (mask_bytes(out.shape),))
    drawing = draw_mask(bits, prob.derive(lambda chance: 1 - chance, F64), F32, (), seed, offset)
    return [drawing, copy(out.view, bits.as_bits(out.shape))]


@_declare("Tensor", "aclTensor")
def bernoulli_tensor(out: TensorArgument, prob: TensorArgument, seed: LateScalar, offset: LateScalar) -> list[Step]:
    """Stores 1 with each element's own probability, else 0.

    `prob` must broadcast to the shape of the result, as in PyTorch. Given another shape, a card pairs the first
    elements of the two tensors and leaves the rest undefined. docs/random.md defines the result.
    """
    require_broadcasts_into(prob, out)
    return [Source(seed, offset).mapping(_trial, [out.view], prob.view)]


def _trial(block: PhiloxBlock, prob: Value) -> Value:
    return block.fraction(prob.dtype) < prob
