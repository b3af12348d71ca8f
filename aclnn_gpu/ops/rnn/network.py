"""Layers of recurrent cells, and the checks of their arguments."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...core.dtypes import F16, F32
from ...core.status import invalid
from ...formula import Value
from ...steps import View, Word
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank, require_result
from ..lists import Tensors
from ..support import A2_ON, Support

SUPPORT = Support((F16, F32), A2_ON)
MOST_CELLS = 2**16  # which bounds a plan


class Cell(NamedTuple):
    gates: int
    records: int  # how many values a step gives, all of which training keeps
    states: tuple[int, ...]  # which of those the next step reads. The hidden one is first
    step: Callable[..., list[Value]]  # of the states, and each gate's term from the input, then from the hidden state
    # Of the states' gradients, the states before, and the records. It gives the gradients of `step`'s arguments.
    step_back: Callable[..., list[Value]]


class Network(NamedTuple):
    """Each direction of each layer is a pass. Sequences are seen with time first."""

    cell: Cell
    input: TensorArgument
    layers: int
    directions: int
    has_bias: bool
    is_batch_first: bool
    width: int

    @classmethod
    def checked(
        cls, cell: Cell, input: TensorArgument, params: Tensors, batch_sizes: TensorArgument | None, *options: int
    ) -> "Network":
        has_bias, layers, is_bidirectional, is_batch_first = options
        require_dtypes(SUPPORT.here, input)
        if batch_sizes and batch_sizes.size:
            raise invalid(f"{batch_sizes.name} is given; aclnn-gpu takes no packed sequences, so it must be NULL")
        require_rank(input, 3)
        if not input.size:
            raise invalid(f"input has shape {list(input.shape)}; it must not be empty")
        times, directions = input.shape[is_batch_first], 1 + is_bidirectional
        if not 0 < layers * directions * times <= MOST_CELLS:
            raise invalid(
                f"numLayers is {layers}, for {times} times; it must be positive, "
                f"and here layers, directions and times may multiply to at most {MOST_CELLS}"
            )
        _require_count("params", params, layers * directions * (2 + 2 * has_bias))
        require_rank(params[1], 2)
        return cls(cell, input, layers, directions, bool(has_bias), bool(is_batch_first), params[1].shape[1])

    @property
    def passes(self) -> int:
        return self.layers * self.directions

    @property
    def times(self) -> int:
        return self.input.shape[self.is_batch_first]

    @property
    def batch(self) -> int:
        return self.input.shape[not self.is_batch_first]

    def features(self, layer: int) -> int:
        """Of its input."""
        return self.directions * self.width if layer else self.input.shape[2]

    def sequence(self, tensor: TensorArgument, layer: int) -> View:
        """What that layer reads, or its gradient."""
        view = require_result(tensor, self.input, (*self.input.shape[:2], self.features(layer)))
        return view.permuted([1, 0, 2]) if self.is_batch_first else view

    def states(self, tensors: Sequence[TensorArgument | None]) -> list[View | None]:
        return [require_result(x, self.input, (self.passes, self.batch, self.width)) if x else None for x in tensors]

    def weights(self, name: str, tensors: Tensors) -> list[list[View]]:
        """For each pass: the matrices for the input and for the hidden state, and then any biases."""
        rows, count = self.cell.gates * self.width, 2 + 2 * self.has_bias
        _require_count(name, tensors, self.passes * count)
        return [
            [require_result(tensors[k * count + j], self.input, shapes[j]) for j in range(count)]
            for k in range(self.passes)
            for shapes in [((rows, self.features(k // self.directions)), (rows, self.width), (rows,), (rows,))]
        ]

    def records(self, names: str, lists: Sequence[Tensors | None]) -> list[tuple[View, ...]]:
        """For each pass, a view from each list."""
        for name, tensors in zip(names.split(), lists, strict=True):
            _require_count(name, tensors or (), self.passes)
        shape = (self.times, self.batch, self.width)
        return list(zip(*([require_result(x, self.input, shape) for x in xs or ()] for xs in lists), strict=True))


def gates_of(terms: View, count: int) -> list[View]:
    """They lie side by side along the last dimension."""
    last, width = len(terms.shape) - 1, terms.shape[-1] // count
    return [terms.narrowed(last, k * width, width) for k in range(count)]


def _require_count(name: str, tensors: Sequence[TensorArgument], count: int) -> None:
    if len(tensors) != count:
        raise invalid(f"{name} has {len(tensors)} tensors; for these layers and directions it must have {count}")


def require_no_dropout(dropout: Word, layers: int, trains: bool) -> None:
    def check(value: complex) -> None:
        if value and trains and layers > 1:
            raise invalid(f"dropout is {value}; it is not supported, so to train several layers it must be 0")

    dropout.decide(check)
