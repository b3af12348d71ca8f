"""`aclnn-gpu demo`: the five core operators through the two-phase API, each checked against NumPy."""

import contextlib
from typing import Any

import numpy as np

from .. import acl
from ..core.status import AclError
from ..runtime.device import system

_DTYPES = {"float32": acl.ACL_FLOAT, "int64": acl.ACL_INT64, "uint8": acl.ACL_UINT8, "bool": acl.ACL_BOOL}
_SEED, _OFFSET = 7, 0


def _checked(result: Any) -> Any:
    """The outputs of a call that succeeded."""
    *outputs, status = result if isinstance(result, tuple) else (result,)
    if status:
        raise AclError(status, acl.aclGetRecentErrMsg() or "")
    return outputs[0] if len(outputs) == 1 else outputs


class _Resources(contextlib.ExitStack):
    """Releases what it creates, in reverse."""

    def stream(self) -> Any:
        stream = _checked(acl.aclrtCreateStream())
        self.callback(acl.aclrtDestroyStream, stream)
        return stream

    def allocate(self, size: int) -> Any:
        address = _checked(acl.aclrtMalloc(size, acl.ACL_MEM_MALLOC_HUGE_FIRST))
        self.callback(acl.aclrtFree, address)
        return address

    def upload(self, array: np.ndarray) -> Any:
        address = self.allocate(array.nbytes)
        _checked(acl.aclrtMemcpy(address, array.nbytes, array, array.nbytes, acl.ACL_MEMCPY_HOST_TO_DEVICE))
        tensor = acl.aclCreateTensor(array.shape, _DTYPES[array.dtype.name], None, 0, acl.ACL_FORMAT_ND, None, address)
        self.callback(acl.aclDestroyTensor, tensor)
        return tensor

    def scalar(self, value: float) -> Any:
        scalar = acl.aclCreateScalar(value, acl.ACL_FLOAT)
        self.callback(acl.aclDestroyScalar, scalar)
        return scalar

    def launch(self, stream: int, operator: str, *arguments: Any) -> None:
        size, executor = _checked(getattr(acl, f"{operator}GetWorkspaceSize")(*arguments))
        _checked(getattr(acl, operator)(self.allocate(size) if size else None, size, executor, stream))


def _download(tensor: int, like: np.ndarray) -> np.ndarray:
    array, address = np.empty_like(like), _checked(acl.aclGetRawTensorAddr(tensor))
    _checked(acl.aclrtMemcpy(array, array.nbytes, address, array.nbytes, acl.ACL_MEMCPY_DEVICE_TO_HOST))
    return array


def _expected_mask(count: int, prob: float) -> np.ndarray:
    """Philox4x32-10 and the mask of docs/random.md, for a small seed and offset."""
    c0: np.ndarray = np.arange(count // 4, dtype=np.uint64)
    c1, c2, c3 = c0 * 0, c0 * 0 + _OFFSET, c0 * 0
    for k in range(10):
        a, b = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        k0, k1 = (_SEED + k * 0x9E3779B9) % 2**32, k * 0xBB67AE85 % 2**32
        c0, c1, c2, c3 = b >> 32 ^ c1 ^ k0, b % 2**32, a >> 32 ^ c3 ^ k1, a % 2**32
    uniforms = np.stack([c0, c1, c2, c3], axis=1).ravel() % 2**23 / 2**23
    return np.packbits(uniforms >= np.float32(prob), bitorder="little")


def _follows(samples: np.ndarray, weights: np.ndarray) -> bool:
    """Whether every category's count is within five standard deviations, which is 0 for a zero weight."""
    share = weights / weights.sum()
    counts = np.array([(samples == category).sum() for category in range(weights.size)])
    spread = np.sqrt(samples.size * share * (1 - share))
    return bool(counts.sum() == samples.size and (abs(counts - samples.size * share) <= 5 * spread).all())


def _run_operators(program: _Resources) -> dict[str, bool]:
    x = np.random.default_rng(0).normal(0, 100, (256, 256)).astype(np.float32)
    causal = np.triu(np.ones(x.shape, bool), 1)
    weights = np.array([1, 10, 3, 0, 6], np.float32)
    bits, samples = _expected_mask(x.size, 0.25), np.full(20_000, -1)

    source, fraction, quotient, scores = (program.upload(x) for _ in range(4))
    mask, drawn = program.upload(np.zeros_like(bits)), program.upload(samples)
    state = (program.upload(np.array([_SEED])), program.upload(np.array([_OFFSET])), 0)
    shape = acl.aclCreateIntArray(x.shape)
    program.callback(acl.aclDestroyIntArray, shape)

    arithmetic, random = program.stream(), program.stream()
    program.launch(arithmetic, "aclnnFrac", source, fraction)
    program.launch(random, "aclnnDropoutGenMaskV2Tensor", shape, 0.25, *state, acl.ACL_FLOAT, mask)
    program.launch(arithmetic, "aclnnDivMods", source, program.scalar(3), 2, quotient)
    program.launch(random, "aclnnMultinomialTensor", program.upload(weights), samples.size, True, *state, drawn)
    program.launch(arithmetic, "aclnnInplaceMaskedFillScalar", scores, program.upload(causal), program.scalar(-np.inf))
    _checked(acl.aclrtSynchronizeStream(arithmetic))
    _checked(acl.aclrtSynchronizeStream(random))

    return {
        "aclnnFrac": np.array_equal(_download(fraction, x), x - np.trunc(x)),
        "aclnnDivMods": np.array_equal(_download(quotient, x), np.floor(x / np.float32(3))),
        "aclnnInplaceMaskedFillScalar": np.array_equal(_download(scores, x), np.where(causal, -np.inf, x)),
        "aclnnDropoutGenMaskV2Tensor": np.array_equal(_download(mask, bits), bits),
        "aclnnMultinomialTensor": _follows(_download(drawn, samples), weights),
    }


def run() -> int:
    started = system()
    with _Resources() as program:
        _checked(acl.aclrtSetDevice(0))
        program.callback(acl.aclrtResetDevice, 0)
        print(f"Running on {started.devices[0].native.name}, with the {started.backend.name} back end.", flush=True)
        results = _run_operators(program)
    for operator, is_right in results.items():
        print(f"  {operator:30} {'ok' if is_right else 'WRONG'}")
    print(f"{sum(results.values())} of {len(results)} results agree with NumPy.")
    return 0 if all(results.values()) else 1
