"""Finds random operators that use a seed and offset twice. Those may be known only to the device, in stream order."""

from collections import OrderedDict
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.interface import Queue, Rows
from ..core.layout import address_of
from ..runtime.tasks import Call, Work
from ..steps import Random
from ..steps.late_scalars import bits_in
from ..steps.plan import Plan
from .ordering import CheckedOperation

_MOST_REMEMBERED = 4096


_random_steps: WeakKeyDictionary[Plan, Random | None] = WeakKeyDictionary()


def random_step(plan: Plan) -> Random | None:
    try:
        return _random_steps[plan]
    except KeyError:
        return _random_steps.setdefault(plan, next((step for step in plan.steps if isinstance(step, Random)), None))


def state_addresses(call: Call, step: Random) -> list[int]:
    addresses = {op.source: data + op.offset_bytes for op, data in zip(call.plan.operands, call.data, strict=True)}
    return [addresses[view.buffer] for view in step.inputs[-2:]] if step.has_state_tensors else []


class Draws:
    def __init__(self, on_repeat: Callable[[CheckedOperation, CheckedOperation, int, int], None]) -> None:
        self._on_repeat = on_repeat
        self._pending: list[tuple[CheckedOperation, Random, np.ndarray]] = []
        self._seen: OrderedDict[tuple[int, int], CheckedOperation] = OrderedDict()

    def probe(self, operation: CheckedOperation, step: Random, keeps_alive: object) -> Work:
        """Work that reads the tensors, to queue just before the operator."""
        assert isinstance(operation.subject, Call)
        addresses = state_addresses(operation.subject, step)
        words = np.zeros(3, np.uint64)  # the seed, the offset, and whether the work ran
        self._pending.append((operation, step, words))

        def read(queue: Queue) -> None:
            for position, address in enumerate(addresses):
                queue.copy(Rows(address_of(words) + 8 * position, 8, address, 8, 8, 1))
            words[2] = 1

        return Work(operation.name, [read], 0, keeps_alive)

    def after_wait(self) -> None:
        pending, self._pending = self._pending, []
        for operation, step, words in pending:
            seed, offset, has_run = words.tolist()
            if not operation.is_known_done:
                self._pending.append((operation, step, words))
            elif has_run:
                assert isinstance(operation.subject, Call)
                more_seed, more_offset = (bits_in(n, operation.subject.arguments) for n in (step.seed, step.offset))
                self._note(operation, ((seed + more_seed) % 2**64, (offset + more_offset) % 2**64))

    def _note(self, operation: CheckedOperation, state: tuple[int, int]) -> None:
        if earlier := self._seen.pop(state, None):
            self._on_repeat(earlier, operation, *state)
        self._seen[state] = operation
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.popitem(last=False)
