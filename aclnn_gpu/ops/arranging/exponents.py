"""Parting floats into their top bytes, which hold the exponents, and the rest; and joining them again.

A card compresses the top bytes, but demands room enough for them as they are, which is how we store them: in `fixed`
after a header, and then in `var`. The header starts with a checksum of what a card's decoder must be given again.
"""

from itertools import chain
from typing import NamedTuple

from ...core.dtypes import BOOL, I64, U8, U16
from ...core.layout import Layout
from ...core.settings import settings
from ...core.soc import chip_of
from ...core.status import declined, invalid
from ...formula import Value, total
from ...steps import Step, View, check, copy, dense_input, dense_output, fill, mapping, reduction
from ..arguments import TensorArgument
from ..checks import found_in_tiling
from ..declaration import operator
from ..indexing.places import Places, size
from ..indexing.writing import tally

_HEADER_BYTES = 512
_SYMBOLS = 256
# These decide the room that a card demands.
_ELEMENTS_PER_CORE, _BYTES_PER_CORE, _ELEMENTS_PER_EXTRA_BYTE = 32768, 8448, 64


class _Encoding(NamedTuple):
    """Where each part of a dense tensor is kept."""

    tops: View
    pairs: list[tuple[View, View]]  # of the tensor's bytes and the code's
    unused: list[View]
    checksum: View
    in_fixed: int

    @classmethod
    def of(cls, plain: View, mantissa: View, fixed: View, var: View) -> "_Encoding":
        count, width = plain.layout.size, plain.dtype.itemsize
        elements, head, tail = _dense_bytes(plain).reshaped(count, width), _dense_bytes(fixed), _dense_bytes(var)
        tops, in_fixed = elements.selected(1, width - 1), min(count, head.shape[0] - _HEADER_BYTES)
        pairs = [
            (elements.narrowed(1, 0, width - 1), _dense_bytes(mantissa).reshaped(count, width - 1)),
            (tops.narrowed(0, 0, in_fixed), head.narrowed(0, _HEADER_BYTES, in_fixed)),
            (tops.narrowed(0, in_fixed, count - in_fixed), tail.narrowed(0, 0, count - in_fixed)),
        ]
        unused = [
            head.narrowed(0, U16.itemsize, _HEADER_BYTES - U16.itemsize),
            head.sliced(0, slice(_HEADER_BYTES + in_fixed, None)),
            tail.sliced(0, slice(count - in_fixed, None)),
        ]
        return cls(tops, pairs, unused, View(fixed.buffer, Layout.row_major(U16, (1,))), in_fixed)

    def summing(self, out: View, pdf: View, reshuffles: bool) -> Step:
        """Stores the checksum in `out`."""
        counts = pdf.reshaped(_SYMBOLS)
        return reduction(_checksum, out, [0], counts, View.positions(counts.shape, 0), size(self.in_fixed + reshuffles))


@operator(
    "HansEncode",
    "const aclTensor *inputTensor, aclTensor *pdfRef, bool statistic, bool reshuff, const aclTensor *mantissaOut, "
    "const aclTensor *fixedOut, const aclTensor *varOut",
)
def encode(
    x: TensorArgument,
    pdf: TensorArgument,
    counts_bytes: bool,
    reshuffles: bool,
    mantissa: TensorArgument,
    fixed: TensorArgument,
    var: TensorArgument,
) -> list[Step]:
    """Parts a tensor without loss into mantissas and exponents, and perhaps counts how often each top byte occurs.

    The format is our own and does not compress. So a card cannot decode it, and `varOut` must be kept along with the
    other outputs.

    `mantissaOut` gets all but the top byte of each element. The top bytes follow a header of 512 bytes in `fixedOut`,
    and run on into `varOut`. The header starts with a 16-bit checksum. If aclnnHansDecode is given another `pdf` or
    `reshuff`, that checksum makes the stream's next synchronise fail.
    """
    cores = min(x.size // _ELEMENTS_PER_CORE, chip_of(settings().soc).vector_cores)
    needed = _HEADER_BYTES + x.size + x.size // _ELEMENTS_PER_EXTRA_BYTE + _BYTES_PER_CORE * cores
    width = x.dtype.itemsize
    mantissa.suggest(shape=(x.size * (width - 1) // width,))
    fixed.suggest(shape=(-(-needed // width),))
    var.suggest(shape=(0,))
    with found_in_tiling():
        _require_mantissas(mantissa, x)
        if shortage := _shortage(fixed, var, needed if reshuffles else _HEADER_BYTES, needed):
            raise invalid(shortage)
    plain, steps = dense_input(x.view)
    codes, afterwards = zip(*(dense_output(out.view) for out in (mantissa, fixed, var)), strict=True)
    encoding = _Encoding.of(plain, *codes)
    if counts_bytes:
        counts, storing = dense_output(pdf.view)
        steps += [*tally(Places.of_slices((_SYMBOLS,), {0: encoding.tops}), counts.reshaped(_SYMBOLS)), *storing]
    else:
        counts, loading = dense_input(pdf.view)
        steps += loading
    steps += [copy(code, part) for part, code in encoding.pairs] + [fill(view, size(0)) for view in encoding.unused]
    return [*steps, encoding.summing(encoding.checksum, counts, reshuffles), *chain(*afterwards)]


@operator(
    "HansDecode",
    "const aclTensor *mantissa, const aclTensor *fixed, const aclTensor *var, const aclTensor *pdf, bool reshuff, "
    "const aclTensor *out",
)
def decode(
    mantissa: TensorArgument,
    fixed: TensorArgument,
    var: TensorArgument,
    pdf: TensorArgument,
    reshuffles: bool,
    out: TensorArgument,
) -> list[Step]:
    """The tensor that HansEncode parted.

    It decodes only what our own encoder wrote. See aclnnHansEncode.
    """
    width = mantissa.dtype.itemsize
    out.suggest(shape=(mantissa.size * width // (width - 1),))
    with found_in_tiling():
        _require_mantissas(mantissa, out)
    if shortage := _shortage(fixed, var, _HEADER_BYTES, _HEADER_BYTES + out.size):
        raise declined(f"{shortage}, as aclnn-gpu does not compress")
    (*codes, counts), loading = zip(*(dense_input(x.view) for x in (mantissa, fixed, var, pdf)), strict=True)
    plain, afterwards = dense_output(out.view)
    encoding, expected, is_bad = _Encoding.of(plain, *codes), View.scratch(U16, (1,)), View.scratch(BOOL, (1,))
    message = "fixed fails its checksum; it must come from aclnn-gpu's HansEncode, with this pdf, reshuff and size"
    return [
        *chain(*loading),
        encoding.summing(expected, counts, reshuffles),
        mapping(_differ, is_bad, expected, encoding.checksum),
        check(is_bad, lambda _: message),
        *(copy(part, code) for part, code in encoding.pairs),
        *afterwards,
    ]


def _require_mantissas(mantissa: TensorArgument, plain: TensorArgument) -> None:
    width = plain.dtype.itemsize
    if mantissa.size * width != (needed := plain.size * (width - 1)):
        raise invalid(
            f"{mantissa.name} has shape {list(mantissa.shape)}; it must have {needed} bytes, "
            f"which is {width - 1} for each element of {plain.name}"
        )


def _shortage(fixed: TensorArgument, var: TensorArgument, in_fixed: int, in_both: int) -> str | None:
    """A complaint, if they lack so many bytes."""
    head, tail = (tensor.size * tensor.dtype.itemsize for tensor in (fixed, var))
    if head >= in_fixed and head + tail >= in_both:
        return None
    return f"{fixed.name} has {head} bytes and {var.name} {tail}; the first must have {in_fixed}, and both {in_both}"


def _dense_bytes(view: View) -> View:
    return View(view.buffer, Layout.row_major(U8, (view.layout.size * view.dtype.itemsize,)))


def _checksum(count: Value, symbol: Value, start: Value) -> Value:
    return (total(count.cast(I64) * (2 * symbol + 1)) + start) & 0xFFFF


def _differ(a: Value, b: Value) -> Value:
    return a != b
