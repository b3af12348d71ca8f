"""Resizing planes, and the gradients of that."""

import functools
from collections.abc import Callable, Sequence
from typing import cast

from ...core.dtypes import F32
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...steps import LateScalar, Step, View
from ..arguments import TensorArgument
from ..by_name import Inputs, by_name
from ..declaration import operator
from .images import LONGEST, channels_first, order_of, require_images, require_shaped, require_sizes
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
# The most that CANN's kernels shrink or stretch a plane, for the operators that have no other kernel.
_MOST_SHRINKING = dict.fromkeys(["Bilinear2dAA", "Bicubic2dAA"], 50)
_MOST_STRETCHING = {
    **dict.fromkeys(["NearestExact1dBackward", "NearestExact2dBackward", "NearestExact3dBackward"], 50),
    **dict.fromkeys(["Bilinear2dAABackward", "Bicubic2dAAGrad"], 50),
    "Linear1dBackward": 500,
}
_FIND_SHAPES_LATE = (
    *("NearestExact1d", "NearestExact2d", "Nearest1dBackward", "Nearest2dBackward"),
    *("NearestExact1dBackward", "NearestExact2dBackward"),
)
# How far a scale may be from one that gives outputSize, for the operators that check it.
_SCALE_TOLERANCE = 1e-5
_SCALE_TOLERANCES = {"Linear1d": 0, "Bicubic2d": _SCALE_TOLERANCE, "NearestExact3d": _SCALE_TOLERANCE}


def _axes(name: str, method: Method, x: View, lengths: Shape, inputs: Inputs) -> list[Taps | None]:
    """The taps of each dimension. It takes alignCorners and the scales from `inputs`, where the operator has them."""
    aligns_corners = bool(inputs.get("alignCorners"))
    scales = [(label, scale) for label, scale in inputs.items() if isinstance(scale, LateScalar)]
    axes = []
    is_checked = name in (*_MOST_SHRINKING, *_MOST_STRETCHING, *_SCALE_TOLERANCES)
    if name == "NearestExact3d":
        is_checked = all(scale.decide(_is_positive) for _, scale in scales)
    for dim, (size, length) in enumerate(zip(x.shape[2:], lengths, strict=True)):
        label, scale = scales[dim] if scales else ("", None)
        if scale and is_checked:
            scale.decide(functools.partial(_require_scale, name, label, size, length))
        axes.append(method(ResizedAxis(size, length, scale, aligns_corners, x.dtype)))
    return axes


def _is_positive(scale: float) -> bool:
    return scale > 0


def _require_scale(name: str, label: str, size: int, length: int, scale: float) -> None:
    """A scale that is not positive leaves it to the sizes."""
    factor, resizing = (
        scale if scale > 0 else length / size,
        f"{label} is {scale}, and a size of {size} becomes {length}",
    )
    if (most := _MOST_SHRINKING.get(name)) and factor * most < 1:
        raise invalid(f"{resizing}; it may shrink by a factor of at most {most}")
    if (most := _MOST_STRETCHING.get(name)) and factor > most:
        raise invalid(f"{resizing}; it may grow by a factor of at most {most}")
    is_given = not (scale < 0 if name == "Linear1d" else scale <= 0)
    if name in _SCALE_TOLERANCES and is_given and not _gives(size, scale, length, _SCALE_TOLERANCES[name]):
        raise invalid(f"{resizing}; that must be the size times the scale, rounded down")


def _gives(size: int, scale: float, length: int, tolerance: float) -> bool:
    """Whether some scale within the tolerance takes `size` to `length`."""
    return size * (scale - tolerance) - 1 < length <= size * (scale + tolerance)


def _doc(name: str, method: Method, summary: str) -> str:
    """The summary, and notes on the limits that the tables above give the operator."""
    paragraphs = [summary]
    if method in (nearest, nearest_exact):
        paragraphs.append(
            "A positive scale, if the operator takes one, is always used, as the vendor's pages say. On small planes, "
            "PyTorch's nearest mode ignores the scale where a size stays the same or doubles."
        )
    if name in _SCALE_TOLERANCES:
        paragraphs.append("As on a card, scales that do not give `outputSize` are refused.")
    if most := _MOST_SHRINKING.get(name):
        paragraphs.append(f"As on a card, a size may shrink by a factor of at most {most}.")
    if most := _MOST_STRETCHING.get(name):
        paragraphs.append(f"As on a card, the forward operator may have enlarged a size by a factor of at most {most}.")
    return "\n\n".join(paragraphs)


def _forward(name: str, family: str, method: Method, options: str, source: str = "self") -> None:
    rank = _rank_in(name)

    def plan(inputs: Inputs, out: TensorArgument) -> list[Step]:
        self = cast(TensorArgument, inputs[source])
        x = require_images(self, rank) if self.size or out.size else channels_first(self)
        lengths = require_sizes("outputSize", cast(Shape, inputs["outputSize"]))[:rank]
        y = require_shaped(out, x.shape[:2] + lengths, name in _FIND_SHAPES_LATE)
        if not out.size:
            return []
        return resample(y, x, _axes(name, method, x, lengths, inputs), picks=method in (nearest, nearest_exact))

    parts = [f"const aclTensor *{source}", "const aclIntArray *outputSize", options, "aclTensor *out"]
    parameters = ", ".join(filter(None, parts))
    planner = by_name(parameters, _doc(name, method, f"Resizes each plane by {_DESCRIPTIONS[method]}."), plan)
    operator(f"Upsample{name}", parameters, family=f"upsample_{family}")(planner)


def _backward(name: str, family: str, method: Method, options: str, source: str, target: str = "out") -> None:
    rank = _rank_in(name)

    def plan(inputs: Inputs, out: TensorArgument) -> list[Step]:
        gradient = cast(TensorArgument, inputs[source])
        lengths, given = (require_sizes(key, cast(Shape, inputs[key])) for key in ("outputSize", "inputSize"))
        shape = tuple(given[dim] for dim in order_of(gradient)) if rank == 2 else given  # only there in its format
        if min(shape) < 0 or 0 in shape[2:]:
            raise invalid(f"inputSize is {list(given)}; it must be a shape whose planes are not empty")
        y, x = require_shaped(gradient, shape[:2] + lengths), require_shaped(out, shape, name in _FIND_SHAPES_LATE)
        require_images(gradient, rank)
        return resample_backward(x, y, _axes(name, method, x, lengths, inputs))

    sizes = "const aclIntArray *outputSize, const aclIntArray *inputSize"
    parameters = f"const aclTensor *{source}, {sizes}, {options}, aclTensor *{target}"
    planner = by_name(parameters, _doc(name, method, f"The gradient of resizing by {_DESCRIPTIONS[method]}."), plan)
    operator(f"Upsample{name}", parameters, family=f"upsample_{family}", writes=target, reads=source)(planner)


def _rank_in(name: str) -> int:
    return int(next(filter(str.isdigit, name)))


_L, _HW, _DHW = "double scales", "double scalesH, double scalesW", "double scalesD, double scalesH, double scalesW"
_CORNERS_HW, _CORNERS_DHW = f"bool alignCorners, {_HW}", f"bool alignCorners, {_DHW}"
_CONSTANT_HW = "const bool alignCorners, const double scalesH, const double scalesW"


_forward("Nearest1d", "nearest_1d", nearest, "")
_forward("Nearest1dV2", "nearest_1d_v2", nearest, "float scaleL")
_forward("Nearest2d", "nearest_2d", nearest, "")
_forward("Nearest2dV2", "nearest_2d_v2", nearest, "float scalesH, float scalesW")
_forward("Nearest3d", "nearest_3d", nearest, _DHW)
_forward("NearestExact1d", "nearest_exact1d", nearest_exact, _L)
_forward("NearestExact2d", "nearest_exact2d", nearest_exact, _HW)
_forward("NearestExact3d", "nearest_exact3d", nearest_exact, _DHW)
_forward("Linear1d", "linear_1d", linear, "const bool alignCorners, const double scale")
_forward("Bilinear2d", "bilinear_2d", linear, _CONSTANT_HW)
_forward("Trilinear3d", "trilinear_3d", linear, _CORNERS_DHW)
_forward("Bicubic2d", "bicubic_2d", bicubic, _CONSTANT_HW)
_forward("Bilinear2dAA", "bilinear2d_aa", antialiased_linear, _CORNERS_HW, "input")
_forward("Bicubic2dAA", "bicubic2d_aa", antialiased_cubic, _CONSTANT_HW, "x")

_backward("Nearest1dBackward", "nearest_1d_backward", nearest, _L, "gradOut")
_backward("Nearest2dBackward", "nearest_2d_backward", nearest, _HW, "gradOut", "gradInput")
_backward("Nearest3dBackward", "nearest_3d_backward", nearest, _DHW, "gradOut", "gradInput")
_backward("NearestExact1dBackward", "nearest_exact1d_backward", nearest_exact, _L, "gradOutput")
_backward("NearestExact2dBackward", "nearest_exact2d_backward", nearest_exact, _HW, "gradOutput")
_backward("NearestExact3dBackward", "nearest_exact3d_backward", nearest_exact, _DHW, "gradOut", "gradInput")
_backward("Linear1dBackward", "linear_1d_backward", linear, f"bool alignCorners, {_L}", "gradOut")
_backward("Bilinear2dBackward", "bilinear_2d_backward", linear, _CORNERS_HW, "gradOut")
_backward("Bilinear2dBackwardV2", "bilinear_2d_backward_v2", linear, _CORNERS_HW, "gradOut")
_backward("Trilinear3dBackward", "trilinear_3d_backward", linear, _CORNERS_DHW, "gradOut", "gradInput")
_backward("Bicubic2dBackward", "bicubic_2d_backward", bicubic, f"const {_CORNERS_HW}", "gradOut", "gradInput")
_backward("Bilinear2dAABackward", "bilinear2d_aa_backward", antialiased_linear, _CORNERS_HW, "gradOutput")
_backward("Bicubic2dAAGrad", "bicubic2d_aa_grad", antialiased_cubic, _CORNERS_HW, "gradOutput")


@operator("Resize", "const aclTensor *self, const aclFloatArray *scales, const char *mode, aclTensor *out")
def resize(self: TensorArgument, scales: Sequence[float], mode: str, out: TensorArgument) -> list[Step]:
    """Resizes each plane by scales, in the mode nearest or bilinear.

    As on a card, the sizes of `out` must be those of `self` times `scales`, rounded down.
    """
    x = require_images(self, 2)
    method: Method = nearest if mode == "nearest" else linear
    factors = [scales[dim] for dim in order_of(self)][2:]
    products = [size * factor for size, factor in zip(x.shape[2:], factors, strict=True)]
    if not all(0 <= each <= LONGEST for each in products):
        raise invalid(f"scales is {list(scales)}; it must give planes of sizes from 0 to 2^31 - 1")
    usual = (*x.shape[:2], *(int(Scalar.of(each, F32).value.real) for each in products))
    out.suggest(shape=usual)
    y = require_shaped(out, x.shape[:2] + channels_first(out).shape[2:])
    for size, length, factor in zip(x.shape[2:], y.shape[2:], factors, strict=True):
        if not _gives(size, factor, length, _SCALE_TOLERANCE):
            raise invalid(
                f"scales is {list(scales)}; it must take the planes of self to those of out, {list(y.shape[2:])}"
            )
    return resample(y, x, _axes("Resize", method, x, y.shape[2:], {}), picks=method is nearest) if out.size else []
