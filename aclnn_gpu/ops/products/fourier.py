"""The short-time Fourier transform."""

import math
from operator import mul

from ...core.dtypes import C64, C128, F32, F64, PART_OF
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import declined, invalid
from ...formula import Complex, Value
from ...formula.complex import parts
from ...steps import Step, View, copy, fill, mapping
from ...steps.routines import Fourier
from ..arguments import MOST_ELEMENTS, TensorArgument
from ..checks import require_exact_dtype, require_result, require_shape
from ..declaration import operator
from ..indexing.places import parts_of
from ..optional import MaybeTensor
from ..vision.windows import Slide, windows_in

_MOST_POINTS = math.isqrt(MOST_ELEMENTS)


@operator(
    "aclStft",
    "const aclTensor *self, const aclTensor *windowOptional, aclTensor *out, int64_t nFft, int64_t hopLength, "
    "int64_t winLength, bool normalized, bool onesided, bool returnComplex",
    family="stft",
)
def short_time_transform(
    self: TensorArgument,
    window: MaybeTensor,
    out: TensorArgument,
    points: int,
    hop: int,
    width: int,
    is_normalised: bool,
    is_one_sided: bool,
    gives_complex: bool,
) -> list[Step]:
    """The Fourier transform of each frame of a signal, times a window at the frame's centre.

    It uses NumPy's FFT on the CPU, and cuFFT on a GPU. There, a stream's first call with a new `nFft` or a new number
    of frames makes a cuFFT plan, which allocates memory and may wait for the GPU.
    """
    *batch, length = self.shape
    for name, value, most in (("nFft", points, length), ("winLength", width, points)):
        if value > most:
            raise invalid(f"{name} is {value}; for self of shape {list(self.shape)} it must be from 1 to {most}")
    if points > _MOST_POINTS:
        raise declined(f"nFft is {points}; aclnn-gpu takes at most {_MOST_POINTS}")
    slide, weights = Slide(length, points, hop, 1, 0, 0), View.scratch(self.dtype, (points,))
    centre = weights.narrowed(0, (points - width) // 2, width)
    weigh = copy(centre, require_result(window, self, (width,))) if window else fill(centre, Scalar.of(1, F64))
    shape = (*batch, points // 2 + 1 if is_one_sided else points, slide.windows)
    outs = [part.transposed() for part in _require_spectra(out, self, shape, gives_complex)]
    spectra = View.scratch(C64 if outs[0].dtype is F32 else C128, outs[0].shape)
    frames = View.scratch(self.dtype if is_one_sided else spectra.dtype, (*batch, slide.windows, points))
    return [
        fill(weights, Scalar.of(0, F64)),
        weigh,
        mapping(mul, frames, windows_in(self.view, [slide]).transposed(), weights),
        Fourier((spectra,), (frames,)),
        mapping(scaled_parts, outs, spectra, Scalar.of(points**-0.5 if is_normalised else 1, outs[0].dtype)),
    ]


def _require_spectra(out: TensorArgument, self: TensorArgument, shape: Shape, gives_complex: bool) -> list[View]:
    """Checks the output, and returns the views of its real and imaginary parts."""
    part = PART_OF.get(self.dtype, self.dtype)
    require_exact_dtype(part if not gives_complex else C64 if part is F32 else C128, out)
    require_shape(out, shape if gives_complex else (*shape, 2))
    return parts_of(out.view) if gives_complex else [out.view.selected(len(shape), k) for k in range(2)]


def scaled_parts(x: Complex, gain: Value) -> tuple[Value, ...]:
    return parts(x * gain)
