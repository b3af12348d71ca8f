"""A network's steps, forwards and backwards in time: a product and a map for each cell, in f32."""

import itertools
from collections.abc import Sequence

from ...core.dtypes import BOOL, F32
from ...core.scalars import Scalar
from ...formula import Value, total, where
from ...steps import Step, View, copy, dense_input, fill, mapping, matmul, reduction
from .network import Cell, Network, gates_of

States = Sequence[View | None]  # None stands for zeros


def forwards(
    network: Network, weights: list[list[View]], first: States, out: View, last: States, kept: Sequence[Sequence[View]]
) -> list[Step]:
    """`kept` is empty unless the records are wanted."""
    cell, width = network.cell, network.width
    x, steps = dense_input(network.sequence(network.input, 0), F32)
    is_live = _liveness(network, steps)
    for layer in range(network.layers):
        y = _scratch(network, network.directions)
        for direction in range(network.directions):
            k, times = layer * network.directions + direction, _times(network, direction)
            of_input, of_hidden, *biases = (_in_f32(view, steps) for view in weights[k])
            from_input = _scratch(network, cell.gates)
            from_hidden = View.scratch(F32, from_input.shape[1:])
            records = [_scratch(network) for _ in range(cell.records)]
            states = [_starting(network, view, k, steps) for view in first]
            steps.append(matmul(_sum, from_input, x, of_input.transposed(), *biases[:1]))
            for time in times:
                now = [record.selected(0, time) for record in records]
                terms = (*gates_of(from_input.selected(0, time), cell.gates), *gates_of(from_hidden, cell.gates))
                steps.append(matmul(_sum, from_hidden, states[0], of_hidden.transposed(), *biases[1:]))
                steps.append(mapping(_step, now, cell, _at(is_live, time), *states, *terms))
                states = [now[position] for position in cell.states]
            steps.append(mapping(_or_zero, y.narrowed(2, direction * width, width), records[cell.states[0]], is_live))
            steps += [copy(view.selected(0, k), state) for view, state in zip(last, states, strict=True) if view]
            steps += map(copy, kept[k], records) if kept else []
        x = y
    return [*steps, copy(out, x)]


def backwards(
    network: Network,
    weights: list[list[View]],
    first: States,
    kept: Sequence[Sequence[View]],
    of_out: View | None,
    of_last: States,
    outs: tuple[View, States, list[list[View]]],
) -> list[Step]:
    """`outs` are for the gradients of the input, the first states and the weights."""
    cell, width, (of_input, of_first, of_weights) = network.cell, network.width, outs
    of_y = _scratch(network, network.directions)
    steps: list[Step] = [copy(of_y, of_out) if of_out else fill(of_y, Scalar(F32, 0))]
    is_live = _liveness(network, steps)
    for layer in reversed(range(network.layers)):
        x = _input_of(network, layer, kept, is_live, steps)
        of_x: list[View] = []  # from the directions so far
        for direction in range(network.directions):
            k, times = layer * network.directions + direction, _times(network, direction)
            matrices = [_in_f32(view, steps) for view in weights[k][:2]]
            before = [_before(network, kept[k][j], first[n], k, steps) for n, j in enumerate(cell.states)]
            of_states, direct = [_starting(network, view, k, steps) for view in of_last], _scratch(network)
            of_terms = [_scratch(network, cell.gates) for _ in range(2)]
            for time in reversed(times):
                now = [view.selected(0, time) for view in (direct, *of_terms)]
                targets = [now[0], *of_states[1:], *gates_of(now[1], cell.gates), *gates_of(now[2], cell.gates)]
                known = (of_y.narrowed(2, direction * width, width), *before, *kept[k])
                of_output, *rest = (view.selected(0, time) for view in known)
                steps.append(mapping(_step_back, targets, cell, _at(is_live, time), of_output, *of_states, *rest))
                steps.append(matmul(_sum, of_states[0], now[2], matrices[1], now[0]))
            steps += [copy(view.selected(0, k), state) for view, state in zip(of_first, of_states, strict=True) if view]
            for out, terms, source in zip(of_weights[k], of_terms, (x, before[0]), strict=False):
                steps.append(matmul(_sum, out, _rows(terms).transposed(), _rows(source)))
            for out, terms in zip(of_weights[k][2:], of_terms, strict=False):
                steps.append(reduction(total, out.repeated(0), [0], _rows(terms)))
            steps.append(matmul(_sum, so_far := View.scratch(F32, x.shape), of_terms[0], matrices[0], *of_x))
            of_x = [so_far]
        (of_y,) = of_x
    return [*steps, copy(of_input, of_y)]


def _scratch(network: Network, widths: int = 1) -> View:
    return View.scratch(F32, (network.times, network.batch, widths * network.width))


def _liveness(network: Network, steps: list[Step]) -> View | None:
    """By time and sequence, whether that is no padding; or None if there is none."""
    if not network.batch_sizes:
        return None
    view = View.scratch(BOOL, (network.times, network.batch, 1))
    steps.append(
        mapping(Value.__lt__, view, View.positions(view.shape, 1), network.batch_sizes.repeated(1).repeated(1))
    )
    return view


def _at(view: View | None, time: int) -> View | None:
    return view and view.selected(0, time)


def _times(network: Network, direction: int) -> range:
    return range(network.times)[:: -1 if direction else 1]


def _rows(sequence: View) -> View:
    return sequence.reshaped(sequence.shape[0] * sequence.shape[1], sequence.shape[2])


def _in_f32(view: View, steps: list[Step]) -> View:
    view, copies = dense_input(view, F32)
    steps += copies
    return view


def _starting(network: Network, states: View | None, k: int, steps: list[Step]) -> View:
    """A copy of those of pass k."""
    view = View.scratch(F32, (network.batch, network.width))
    steps.append(copy(view, states.selected(0, k)) if states else fill(view, Scalar(F32, 0)))
    return view


def _before(network: Network, after: View, first: View | None, k: int, steps: list[Step]) -> View:
    """The state that pass k read at each time."""
    view, direction, rest = _scratch(network), k % network.directions, network.times - 1
    steps.append(copy(view.selected(0, _times(network, direction)[0]), _starting(network, first, k, steps)))
    steps.append(copy(view.narrowed(0, 1 - direction, rest), after.narrowed(0, direction, rest)))
    return view


def _input_of(
    network: Network, layer: int, kept: Sequence[Sequence[View]], is_live: View | None, steps: list[Step]
) -> View:
    if not layer:
        x = network.sequence(network.input, 0)
        if not is_live:
            return _in_f32(x, steps)
        steps.append(mapping(_or_zero, view := View.scratch(F32, x.shape), x, is_live))  # padding may be NaN
        return view
    view, width = _scratch(network, network.directions), network.width
    for direction, records in enumerate(kept[(layer - 1) * network.directions : layer * network.directions]):
        steps.append(copy(view.narrowed(2, direction * width, width), records[network.cell.states[0]]))
    return view


def _sum(product: Value, *others: Value) -> Value:
    return sum(others, product)


def _or_zero(x: Value, is_live: Value | None) -> Value:
    return x if is_live is None else where(is_live, x, 0)


def _step(cell: Cell, is_live: Value | None, *arguments: Value) -> list[Value]:
    records = cell.step(*arguments)
    if is_live is not None:
        for position, state in zip(cell.states, arguments, strict=False):
            records[position] = where(is_live, records[position], state)
    return records


def _step_back(cell: Cell, is_live: Value | None, of_output: Value, of_hidden: Value, *rest: Value) -> list[Value]:
    gradients = cell.step_back(of_output + of_hidden, *rest)
    if is_live is None:
        return gradients
    of_states = (of_hidden, *rest[: len(cell.states) - 1])
    return [where(is_live, x, passed) for x, passed in itertools.zip_longest(gradients, of_states, fillvalue=0)]
