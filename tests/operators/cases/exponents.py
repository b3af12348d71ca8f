"""HansEncode and HansDecode, in the format that their notes give."""

import numpy as np
from example import Example
from harness import dtypes

COUNT, HEADER_BYTES, FIXED_BYTES, VAR_BYTES = 32768, 512, 20_000, 24_000
OPTIONS = {"dtypes": dtypes("f2 f4"), "ulps": 0, "in_numpy": True, "is_rigid": True, "needs_outputs": True}


def encoded(x, pdf, counts_bytes, reshuffles):
    elements, in_fixed = x.reshape(-1, 1).view("u1"), FIXED_BYTES - HEADER_BYTES
    pdf = np.bincount(elements[:, -1], minlength=256).astype("i4") if counts_bytes else pdf
    code = np.zeros(FIXED_BYTES + VAR_BYTES, "u1")
    code[HEADER_BYTES : HEADER_BYTES + x.size] = elements[:, -1]
    code[:2].view("u2")[0] = (pdf @ np.arange(1, 512, 2) + in_fixed + reshuffles) % 2**16
    return pdf, *(part.ravel().view(x.dtype) for part in (elements[:, :-1], code[:FIXED_BYTES], code[FIXED_BYTES:]))


def decoded(mantissa, fixed, var, _pdf, _reshuffles):
    tops = np.concatenate([fixed.view("u1")[HEADER_BYTES:], var.view("u1")])[:COUNT]
    return np.column_stack([mantissa.view("u1").reshape(COUNT, -1), tops]).view(mantissa.dtype).reshape(-1, 64)


def code_of(d):
    pdf, *parts = encoded(d(COUNT), d(256, dtype="i4"), False, False)
    return [*parts, pdf, False]


EXAMPLES = [
    Example("HansEncode", lambda d: [d(COUNT // 64, 64), np.zeros(256, "i4"), True, False], encoded, **OPTIONS),
    Example("HansDecode", code_of, decoded, **OPTIONS),
]
