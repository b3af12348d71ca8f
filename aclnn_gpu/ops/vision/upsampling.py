"""Resizing planes, and the gradients of that."""

import itertools
from collections.abc import Callable, Sequence
from typing import cast

from ...core.dtypes import F32, U8
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...steps import LateScalar, Step, View
from ..arguments import TensorArgument
from ..by_name import Inputs, by_name
from ..declaration import operator
from ..support import A2_AND_310P, A2_ON, ALL_FLOATS, BUT_310, BUT_310B, FLOATS, Support
from .images import LONGEST, order_of, require_images, require_shaped, require_sizes
from .interpolation import ResizedAxis, antialiased_cubic, antialiased_linear, bicubic, linear, nearest, nearest_exact
from .taps import Taps, resample, resample_backward

Method = Callable[[ResizedAxis], Taps | None]

_DESCRIPTIONS: dict[Method, str] = {
    nearest: "taking the element in which each one starts",
    nearest_exact: "taking the element in which each one has its centre",
    linear: "linear interpolation",
    bicubic: "cubic interpolation",
    antialiased_linear: "linear interpolation that smooths what it shrinks",
    antialiased_cubic: "cubic interpolation that smooths what it shrinks",
}


def _axes(method: Method, x: View, sizes: Shape, lengths: Shape, inputs: Inputs) -> list[Taps | None]:
    """The taps of each dimension. It takes alignCorners and the scales from `inputs`, where the operator has them."""
    aligns_corners = bool(inputs.get("alignCorners"))
    scales = [scale for scale in inputs.values() if isinstance(scale, LateScalar)]
    columns = itertools.zip_longest(sizes, lengths, scales)
    return [method(ResizedAxis(size, length, scale, aligns_corners, x.dtype)) for size, length, scale in columns]


def _forward(name: str, family: str, method: Method, support: Support, options: str, source: str = "self") -> None:
    rank = _rank_in(name)

    def plan(inputs: Inputs, out: TensorArgument) -> list[Step]:
        self, lengths = cast(TensorArgument, inputs[source]), cast(Shape, inputs["outputSize"])
        x, lengths = require_images(support, self, rank, needs_batch=True), require_sizes("outputSize", lengths, rank)
        y = require_shaped(out, x.shape[:2] + lengths, self)
        return resample(y, x, _axes(method, x, x.shape[2:], lengths, inputs), picks=method in (nearest, nearest_exact))

    parts = [f"const aclTensor *{source}", "const aclIntArray *outputSize", options, "aclTensor *out"]
    parameters = ", ".join(filter(None, parts))
    planner = by_name(parameters, f"Resizes each plane by {_DESCRIPTIONS[method]}.", plan)
    operator(f"Upsample{name}", parameters, support, family=f"upsample_{family}")(planner)


def _backward(
    name: str, family: str, method: Method, support: Support, options: str, source: str, target: str = "out"
) -> None:
    rank = _rank_in(name)

    def plan(inputs: Inputs, out: TensorArgument) -> list[Step]:
        gradient = cast(TensorArgument, inputs[source])
        require_images(support, gradient, rank, needs_batch=True)
        lengths = require_sizes("outputSize", cast(Shape, inputs["outputSize"]), rank)
        shape = require_sizes("inputSize", cast(Shape, inputs["inputSize"]), rank + 2, least=0)
        if 0 in shape[2:]:
            raise invalid(f"inputSize is {list(shape)}; its planes must not be empty")
        y, x = require_shaped(gradient, shape[:2] + lengths), require_shaped(out, shape, gradient)
        return resample_backward(x, y, _axes(method, x, shape[2:], lengths, inputs))

    sizes = "const aclIntArray *outputSize, const aclIntArray *inputSize"
    parameters = f"const aclTensor *{source}, {sizes}, {options}, aclTensor *{target}"
    planner = by_name(parameters, f"The gradient of resizing by {_DESCRIPTIONS[method]}.", plan)
    operator(f"Upsample{name}", parameters, support, family=f"upsample_{family}", writes=target, reads=source)(planner)


def _rank_in(name: str) -> int:
    return int(next(filter(str.isdigit, name)))


_L, _HW, _DHW = "double scales", "double scalesH, double scalesW", "double scalesD, double scalesH, double scalesW"
_CORNERS_HW, _CORNERS_DHW = f"bool alignCorners, {_HW}", f"bool alignCorners, {_DHW}"
_CONSTANT_HW = "const bool alignCorners, const double scalesH, const double scalesW"

_ON_A2, _ON_910, _WIDELY = FLOATS.on(*A2_ON), FLOATS.on(*BUT_310), FLOATS.on(*BUT_310B)
_WITH_DOUBLES = ALL_FLOATS.on(*BUT_310B)
_OF_NEAREST = Support((*ALL_FLOATS.dtypes, U8), BUT_310B)
_OF_EXACT = Support((*FLOATS.dtypes, U8), A2_AND_310P)

_forward("Nearest1d", "nearest_1d", nearest, _OF_NEAREST, "")
_forward("Nearest1dV2", "nearest_1d_v2", nearest, _OF_NEAREST, "float scaleL")
_forward("Nearest2d", "nearest_2d", nearest, _OF_NEAREST, "")
_forward("Nearest2dV2", "nearest_2d_v2", nearest, _OF_NEAREST, "float scalesH, float scalesW")
_forward("Nearest3d", "nearest_3d", nearest, _WITH_DOUBLES, _DHW)
_forward("NearestExact1d", "nearest_exact1d", nearest_exact, _OF_EXACT, _L)
_forward("NearestExact2d", "nearest_exact2d", nearest_exact, _OF_EXACT, _HW)
_forward("NearestExact3d", "nearest_exact3d", nearest_exact, _OF_EXACT.without(U8), _DHW)
_forward("Linear1d", "linear_1d", linear, _ON_910, "const bool alignCorners, const double scale")
_forward("Bilinear2d", "bilinear_2d", linear, _WITH_DOUBLES, _CONSTANT_HW)
_forward("Trilinear3d", "trilinear_3d", linear, _WITH_DOUBLES, _CORNERS_DHW)
_forward("Bicubic2d", "bicubic_2d", bicubic, FLOATS, _CONSTANT_HW)
_forward("Bilinear2dAA", "bilinear2d_aa", antialiased_linear, _ON_A2, _CORNERS_HW, "input")
_forward("Bicubic2dAA", "bicubic2d_aa", antialiased_cubic, _ON_A2, _CONSTANT_HW, "x")

_backward("Nearest1dBackward", "nearest_1d_backward", nearest, _WITH_DOUBLES, _L, "gradOut")
_backward("Nearest2dBackward", "nearest_2d_backward", nearest, _WIDELY, _HW, "gradOut", "gradInput")
_backward("Nearest3dBackward", "nearest_3d_backward", nearest, ALL_FLOATS.on(*BUT_310), _DHW, "gradOut", "gradInput")
_backward("NearestExact1dBackward", "nearest_exact1d_backward", nearest_exact, _ON_A2, _L, "gradOutput")
_backward("NearestExact2dBackward", "nearest_exact2d_backward", nearest_exact, _ON_A2, _HW, "gradOutput")
_backward("NearestExact3dBackward", "nearest_exact3d_backward", nearest_exact, _ON_A2, _DHW, "gradOut", "gradInput")
_backward("Linear1dBackward", "linear_1d_backward", linear, _ON_910, f"bool alignCorners, {_L}", "gradOut")
_backward("Bilinear2dBackward", "bilinear_2d_backward", linear, _WIDELY, _CORNERS_HW, "gradOut")
_backward("Bilinear2dBackwardV2", "bilinear_2d_backward_v2", linear, _WIDELY, _CORNERS_HW, "gradOut")
_backward("Trilinear3dBackward", "trilinear_3d_backward", linear, _WITH_DOUBLES, _CORNERS_DHW, "gradOut", "gradInput")
_backward("Bicubic2dBackward", "bicubic_2d_backward", bicubic, _ON_910, f"const {_CORNERS_HW}", "gradOut", "gradInput")
_backward("Bilinear2dAABackward", "bilinear2d_aa_backward", antialiased_linear, _ON_A2, _CORNERS_HW, "gradOutput")
_backward("Bicubic2dAAGrad", "bicubic2d_aa_grad", antialiased_cubic, _ON_A2, _CORNERS_HW, "gradOutput")


@operator("Resize", "const aclTensor *self, const aclFloatArray *scales, const char *mode, aclTensor *out", _WIDELY)
def resize(self: TensorArgument, scales: Sequence[float], mode: str, out: TensorArgument) -> list[Step]:
    """Resizes each plane by scales, in the mode nearest or bilinear."""
    x = require_images(_WIDELY, self, 2, needs_batch=True)
    if not (method := {"nearest": nearest, "bilinear": linear}.get(mode)):
        raise invalid(f"mode is {mode!r}; it must be 'nearest' or 'bilinear'")
    factors = [scales[dim] for dim in order_of(self)] if len(scales) == 4 else []
    products = [
        Scalar.of(size * factor, F32).value.real for size, factor in zip(x.shape[2:], factors[2:], strict=False)
    ]
    if factors[:2] != [1, 1] or not all(1 <= product <= LONGEST for product in products):
        raise invalid(
            f"scales is {list(scales)}; it must have 1 for the batch and for the channels, "
            "and two factors that give sizes from 1 to 2^31 - 1"
        )
    y = require_shaped(out, (*x.shape[:2], *map(int, products)), self)
    return resample(y, x, _axes(method, x, x.shape[2:], y.shape[2:], {}), picks=method is nearest)
