"""The short-time Fourier transform: an FFT on the CPU, and on a GPU a product of the frames with a table."""

import math
from functools import partial

import numpy as np
from numpy.fft import fft, rfft

from ...core.dtypes import C64, C128, F32, F64, PART_OF
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Complex, Element, Table, Value, convert, cos, sin
from ...formula.complex import parts
from ...steps import Indexed, Routine, Step, View, copy, fill, mapping, matmul, reduction
from ...steps.building import identity
from ..arguments import MOST_ELEMENTS, TensorArgument
from ..checks import require_dtypes, require_exact_dtype, require_rank, require_result, require_shape
from ..declaration import operator
from ..formulas import sums_of
from ..indexing.places import parts_of, size
from ..optional import MaybeTensor
from ..support import A2_ON, Support
from ..vision.windows import Slide, windows_in

_SUPPORT = Support((F32, F64, C64, C128), A2_ON)
_MOST_POINTS = math.isqrt(MOST_ELEMENTS)


@operator(
    "aclStft",
    "const aclTensor *self, const aclTensor *windowOptional, aclTensor *out, int64_t nFft, int64_t hopLength, "
    "int64_t winLength, bool normalized, bool onesided, bool returnComplex",
    _SUPPORT,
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
    """The Fourier transform of each frame of a signal, times a window at the frame's centre."""
    require_dtypes(_SUPPORT.here, self)
    require_rank(self, 1, 2)
    *batch, length = self.shape
    for name, value, most in (("nFft", points, min(length, _MOST_POINTS)), ("winLength", width, points)):
        if not 1 <= value <= most:
            raise invalid(f"{name} is {value}; for self of shape {list(self.shape)} it must be from 1 to {most}")
    if hop < 1:
        raise invalid(f"hopLength is {hop}; it must be positive")
    if is_one_sided and self.dtype in PART_OF:
        raise invalid(f"onesided is true; for self of dtype {self.dtype} it must be false")
    slide, weights = Slide(length, points, hop, 1, 0, 0), View.scratch(self.dtype, (points,))
    centre = weights.narrowed(0, (points - width) // 2, width)
    weigh = copy(centre, require_result(window, self, (width,))) if window else fill(centre, Scalar.of(1, F64))
    shape = (*batch, points // 2 + 1 if is_one_sided else points, slide.windows)
    outs, inputs = tuple(_require_spectra(out, self, shape, gives_complex)), (windows_in(self.view, [slide]), weights)
    transform = Routine(outs, inputs, partial(_with_fft, is_normalised), partial(_with_table, is_normalised))
    return [fill(weights, Scalar.of(0, F64)), weigh, transform]


def _with_fft(is_normalised: bool, frames: np.ndarray, weights: np.ndarray, real: np.ndarray, imag: np.ndarray) -> None:
    transform = fft if real.shape == frames.shape else rfft
    spectra = transform(frames.mT * weights, norm="ortho" if is_normalised else None).mT
    real[...], imag[...] = spectra.real, spectra.imag


def _with_table(is_normalised: bool, frames: View, weights: View, real: View, imag: View) -> list[Step]:
    outs = (real, imag)
    (points,), frequencies, last = weights.shape, real.shape[-2], len(frames.shape) - 1
    roots, table = (
        [View.scratch(dtype, sizes) for _ in range(2)]
        for dtype, sizes in ((F64, (points,)), (real.dtype, (frequencies, points)))
    )
    gain = Scalar.of(points**-0.5 if is_normalised else 1, F64)
    places = (*(View.positions(table[0].shape, dim) for dim in (0, 1)), size(points))
    steps: list[Step] = [
        mapping(_root, roots, View.positions((points,), 0), Scalar.of(-math.tau / points, F64), gain),
        mapping(_twiddle, table, *places, weights, *(Indexed(part) for part in roots)),
    ]
    if frames.dtype is F32:
        return [*steps, *(matmul(identity, target, part, frames) for target, part in zip(outs, table, strict=True))]
    terms = frames.transposed().repeated(last - 1, frequencies)
    targets, factors = [part.repeated(last + 1) for part in outs], (part.repeated(1) for part in table)
    return [*steps, reduction(_transformed, targets, [last + 1], terms, *factors)]


def _require_spectra(out: TensorArgument, self: TensorArgument, shape: Shape, gives_complex: bool) -> list[View]:
    """Checks the output, and returns the views of its real and imaginary parts."""
    part = PART_OF.get(self.dtype, self.dtype)
    require_exact_dtype(part if not gives_complex else C64 if part is F32 else C128, out)
    require_shape(out, shape if gives_complex else (*shape, 2))
    return parts_of(out.view) if gives_complex else [out.view.selected(len(shape), k) for k in range(2)]


def _root(position: Value, turn: Value, gain: Value) -> list[Value]:
    angle = position.cast(F64) * turn
    return [cos(angle) * gain, sin(angle) * gain]


def _twiddle(
    frequency: Value, tap: Value, points: Value, weight: Element, real: Table, imag: Table
) -> tuple[Value, ...]:
    """An element of the transform's matrix.

    Whole turns are taken off in integers, so that large angles lose nothing.
    """
    turns = frequency * tap
    index = turns - turns.quotient(points) * points
    return parts(Complex(real[index], imag[index]) * convert(weight, C128))


def _transformed(x: Element, real: Value, imag: Value) -> list[Value]:
    return sums_of(*parts(Complex(real, imag) * x))
