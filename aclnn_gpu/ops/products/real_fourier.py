"""The Fourier transform of real signals."""

from ...core.dtypes import C64, F32
from ...core.scalars import Scalar
from ...steps import Step, View, copy, fill, mapping
from ...steps.routines import Fourier
from ..arguments import TensorArgument
from ..checks import require_dimension, require_shape
from ..declaration import operator
from .fourier import scaled_parts

_POWER_OF_LENGTH = {1: 0, 2: -1, 3: -0.5}  # that scales the result, by `norm`


@operator("aclRfft1D", "const aclTensor *self, int64_t n, int64_t dim, int64_t norm, aclTensor *out", family="rfft1d")
def real_transform(self: TensorArgument, points: int, dim: int, norm: int, out: TensorArgument) -> list[Step]:
    """The transform along a dimension that is cut or padded to n, with real and imaginary parts in a new last one.

    `n` must be a length. A card also takes -1, but then gives its result the wrong size, so that is refused here.

    It uses NumPy's FFT on the CPU, and cuFFT on a GPU. There, a stream's first call with a new `n` or a new number of
    signals makes a cuFFT plan, which allocates memory and may wait for the GPU.
    """
    dim, rank = require_dimension("dim", dim, self), len(self.shape)
    require_shape(out, (*self.shape[:dim], points // 2 + 1, *self.shape[dim + 1 :], 2))
    outs = [out.view.selected(rank, part).moved_last(dim) for part in range(2)]
    signals, spectra = View.scratch(F32, (*outs[0].shape[:-1], points)), View.scratch(C64, outs[0].shape)
    kept = min(points, self.shape[dim])
    return [
        copy(signals.narrowed(rank - 1, 0, kept), self.view.narrowed(dim, 0, kept).moved_last(dim)),
        fill(signals.narrowed(rank - 1, kept, points - kept), Scalar.of(0, F32)),
        Fourier((spectra,), (signals,)),
        mapping(scaled_parts, outs, spectra, Scalar.of(points ** _POWER_OF_LENGTH[norm], F32)),
    ]
