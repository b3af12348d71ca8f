"""The dtypes of a grouped product, and the biases, scales and activation that it applies to its sums."""

from collections.abc import Callable, Hashable

from ...core.dtypes import BF16, F16, F32, I8, I32
from ...core.status import invalid
from ...formula import Value
from ...steps import View
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank, require_same_dtype, require_shape
from ..formulas import with_bias
from ..lists import Tensors
from ..pointwise.activation import fast_gelu, gelu, swish
from ..pointwise.rectifiers import relu
from ..quantisation.parameters import PACKED
from ..quantisation.products import requantised_sums, restored

MaybeTensors = Tensors | None

_ACTIVATIONS = {0: None, 1: relu, 2: gelu, 4: fast_gelu, 5: swish}
_SCALES_FOR = {I8: PACKED, F16: (F32,), BF16: (BF16,)}  # by the output's dtype


def given(tensors: MaybeTensors) -> Tensors:
    """An optional list's tensors. As in CANN, a lone one of shape [0] stands for none."""
    return [] if not tensors or (len(tensors) == 1 and tensors[0].shape == (0,)) else tensors


def require_absent(rule: str, *lists: MaybeTensors) -> None:
    for tensors in filter(given, lists):
        raise invalid(f"{given(tensors)[0].name} is given; it must be NULL {rule}")


class GroupTerms:
    """The `function` of a group's sums, and its other arguments."""

    def __init__(
        self,
        left: TensorArgument,
        weights: Tensors,
        outs: Tensors,
        biases: MaybeTensors,
        scales: MaybeTensors,
        row_scales: MaybeTensors = None,
        activation: int = 0,
    ) -> None:
        out = outs[0]
        self._biases, self._scales, self._row_scales = given(biases), given(scales), given(row_scales)
        require_same_dtype(weights[0], left)
        if activation and (left.dtype is not I8 or out.dtype in (I8, I32)):
            raise invalid(f"actType is {activation}; it must be 0, but for i8 factors and a floating out")
        self._activation = _ACTIVATIONS[activation]
        self.function: Callable[..., Value] = with_bias
        if left.dtype is not I8:
            require_same_dtype(out, left)
            require_dtypes([F32 if left.dtype is BF16 else left.dtype], *self._biases)
            require_absent(f"for factors of {left.dtype}", scales, row_scales)
        else:
            self._require_quantised(out)
        for tensors in (self._biases, self._scales):
            if tensors and len(tensors) != len(weights):
                name = tensors[0].name.partition("[")[0]
                raise invalid(f"{name} has {len(tensors)} members; it must have {len(weights)}, as weight has")
            for tensor, weight in zip(tensors, weights, strict=False):
                require_same_dtype(tensor, tensors[0])
                require_shape(tensor, (*weight.shape[:-2], *weight.shape[-1:]))

    def _require_quantised(self, out: TensorArgument) -> None:
        require_dtypes((F16, BF16) if self._row_scales else (*_SCALES_FOR, I32), out)
        require_dtypes((I32, BF16) if out.dtype is BF16 else [I32], *self._biases)
        if out.dtype is I32:  # CANN then ignores the scale
            self._scales = []
            return
        if not self._scales:
            raise invalid(f"scaleOptional is NULL; it must be given for i8 factors, unless {out.name} has dtype {I32}")
        require_dtypes(_SCALES_FOR[out.dtype], *self._scales)
        require_dtypes([F32], *self._row_scales)
        self.function = requantised_sums if out.dtype is I8 else restored

    def require_row_scales_fit(self, lefts: Tensors, outs: Tensors) -> None:
        if self._row_scales:
            if (counts := [len(self._row_scales), len(lefts), len(outs)]) != [1, 1, 1]:
                raise invalid(f"perTokenScaleOptional, x and out have {counts} members; each must have one")
            require_rank(lefts[0], 2)
            require_rank(self._row_scales[0], 1)
            require_shape(self._row_scales[0], lefts[0].shape[:1])

    def arguments(self, number: int, member: int | None = None) -> tuple[Hashable, ...]:
        """For the weight with that number, or for one member of it if it is a stack."""
        bias, scale = (_as_rows(each[number], member) if each else None for each in (self._biases, self._scales))
        if self.function is restored:
            rows = self._row_scales[0].view.repeated(1) if self._row_scales else None
            return scale, rows, bias, self._activation
        return (scale, bias, None) if scale else (bias,)


def _as_rows(tensor: TensorArgument, member: int | None) -> View:
    if member is not None:
        return tensor.view.selected(0, member)
    return tensor.view.repeated(1) if len(tensor.shape) == 2 else tensor.view
