"""The random operators, and generators of their seeds and offsets."""

from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np

from ..core.dtypes import I64, U8
from ..core.scalars import Scalar
from ..core.status import AclError, Status, invalid
from ..core.threads import new_lock
from ..ops.random.dropout import mask_bytes
from ..runtime.device import Device
from .arithmetic import add_
from .calls import Array, as_operand, constant, device_of, home_of, output
from .dispatch import run
from .storage import StorageView
from .streams import as_device
from .tensor import Tensor, asarray, returned
from .values import DTypeLike, as_dtype, as_flag, as_integer, as_real, as_shape, is_number, refusal


class Generator:
    """A seed and an offset in device memory. Each draw adds 1 to the offset, in stream order and in graphs too."""

    def __init__(self, seed: int = 0, device: int | None = None) -> None:
        self._state = asarray(np.array([as_integer(seed, "seed"), 0]), device=device)
        self._seed, self._offset = self._state
        self._lock = new_lock()

    @property
    def device(self) -> int:
        return self._state.device

    def get_state(self) -> tuple[int, int]:
        """Waits, and gives the seed and the offset of the next draw."""
        seed, offset = self._state.numpy().view(np.uint64).tolist()
        return seed, offset

    def set_state(self, state: tuple[int, int]) -> Self:
        try:
            seed, offset = state
        except (TypeError, ValueError):
            raise refusal("state", state, "a seed and an offset, as get_state gives") from None
        seed, offset = as_integer(seed, "the seed"), as_integer(offset, "the offset")
        with self._lock:
            self._state[0], self._state[1] = seed, offset
        return self

    def manual_seed(self, seed: int) -> Self:
        return self.set_state((seed, 0))

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (0, self.device), self.get_state()

    def __setstate__(self, state: tuple[int, int]) -> None:
        self.set_state(state)


_lock = new_lock()
_defaults: dict[Device, Generator] = {}
_default_seed = 0


def manual_seed(seed: int) -> None:
    """Restarts the default generator of every device. Until this is called, the seed is 0."""
    global _default_seed
    with _lock:
        _default_seed = as_integer(seed, "seed")
        for generator in _defaults.values():
            generator.manual_seed(seed)


def _default_generator(device: Device) -> Generator:
    with _lock:
        if device not in _defaults:
            _defaults[device] = Generator(_default_seed, device.index)
        return _defaults[device]


def _draw(
    launch: Callable[[str, tuple[StorageView | Hashable, ...]], StorageView],
    device: Device | None,
    seed: Array | int | None,
    offset: Array | int,
    generator: Generator | None,
) -> StorageView:
    """Calls `launch` with the suffix of the operator's form, and that form's seed and offset arguments."""
    if seed is not None:
        if generator is not None:
            raise invalid("seed and generator are both given; there must be at most one of them")
        return launch(*_explicit_state(seed, offset, device))
    if not is_number(offset) or offset:
        raise refusal("offset", offset, "0 unless a seed is given, since a generator keeps its own")
    if generator is None:
        generator = _default_generator(device or as_device(None))
    elif not isinstance(generator, Generator):
        raise refusal("generator", generator, "an aclnn_gpu.Generator")
    with generator._lock:
        try:
            result = launch("Tensor", (generator._seed._operand, generator._offset._operand, 0))
        except AclError as error:
            if error.status == Status.ACL_ERROR_RT_AICPU_EXCEPTION:  # no refusal: it ran, and waited for a host array
                add_(generator._offset, 1)
            raise
        add_(generator._offset, 1)
    return result


def _explicit_state(
    seed: Array | int, offset: Array | int, device: Device | None
) -> tuple[str, tuple[StorageView | Hashable, ...]]:
    state = [
        as_integer(value, name) if is_number(value) else as_operand(value, name)
        for name, value in (("seed", seed), ("offset", offset))
    ]
    if not (tensors := [value for value in state if isinstance(value, StorageView)]):
        return "", tuple(state)
    home = device_of(*tensors) or device
    return "Tensor", (*(x if isinstance(x, StorageView) else constant(Scalar.of(x, I64), I64, home) for x in state), 0)


def multinomial(
    input: Array,
    num_samples: int,
    replacement: bool = False,
    *,
    seed: Array | int | None = None,
    offset: Array | int = 0,
    generator: Generator | None = None,
    out: Array = None,
) -> Tensor:
    """Indices drawn in proportion to each row's weights. `seed` and `offset` are integers or int64 tensors."""
    weights, count = as_operand(input, "input"), as_integer(num_samples, "num_samples")
    shape = (*weights.layout.shape[:-1], max(count, 0))
    replaces = as_flag(replacement, "replacement")

    def launch(form: str, state: tuple[StorageView | Hashable, ...]) -> StorageView:
        return run(f"aclnnMultinomial{form}", weights, count, replaces, *state, output(out, I64, shape))

    return returned(_draw(launch, device_of(weights) or home_of(out), seed, offset, generator), out)


def dropout_gen_mask(
    shape: Any,
    p: float,
    *,
    seed: Array | int | None = None,
    offset: Array | int = 0,
    dtype: DTypeLike = "float32",
    generator: Generator | None = None,
    out: Array = None,
) -> Tensor:
    """A bit for each element of `shape`, 0 with probability `p`. `dtype` is that of the data to be masked."""
    sizes, prob, code = as_shape(shape), as_real(p, "p"), as_dtype(dtype).code

    def launch(form: str, state: tuple[StorageView | Hashable, ...]) -> StorageView:
        return run(f"aclnnDropoutGenMaskV2{form}", sizes, prob, *state, code, output(out, U8, (mask_bytes(sizes),)))

    return returned(_draw(launch, home_of(out), seed, offset, generator), out)


def dropout_do_mask(input: Array, mask: Array, p: float, *, out: Array = None) -> Tensor:
    """0 where the bit of `mask` is 0, else `input` / (1 - p)."""
    x = as_operand(input, "input")
    return returned(
        run("aclnnDropoutDoMask", x, as_operand(mask, "mask"), as_real(p, "p"), output(out, *x.layout[:2])), out
    )
