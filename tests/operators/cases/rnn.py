"""Recurrent networks. PyTorch gives the outputs and gradients; what training keeps is computed here, cell by cell."""

import numpy as np
import torch
from example import Example
from harness import dtypes

TIMES, BATCH, FEATURES, WIDTH = 4, 3, 7, 5
DTYPES = dtypes("f2 f4")


def lstm_cell(from_input, from_hidden, _, cell):
    i, f, g, o = (from_input + from_hidden).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * cell + i * g
    return (o * cell.tanh(), cell), (i, g, f, o, o * cell.tanh(), cell, cell.tanh())


def gru_cell(from_input, from_hidden, hidden):
    (a, b, c), (d, e, recalled) = from_input.chunk(3, 1), from_hidden.chunk(3, 1)
    reset, update = (a + d).sigmoid(), (b + e).sigmoid()
    hidden = torch.lerp(new := (c + reset * recalled).tanh(), hidden, update)
    return (hidden,), (reset, update, new, recalled, hidden)


def examples(name, has_bias, layers, directions, is_batch_first):
    is_lstm, passes, count = name == "LSTM", layers * directions, 2 + 2 * has_bias
    rows, sequence = (3 + is_lstm) * WIDTH, (BATCH, TIMES) if is_batch_first else (TIMES, BATCH)
    options = (has_bias, layers, 0.0, True, directions == 2, is_batch_first)

    def states(d):
        return [d(passes, BATCH, WIDTH) for _ in range(1 + is_lstm)]

    def inputs(d):
        features = [directions * WIDTH if k >= directions else FEATURES for k in range(passes)]
        shapes = [shape for n in features for shape in [(rows, n), (rows, WIDTH), (rows,), (rows,)][:count]]
        return d(*sequence, FEATURES), [d.between(-0.5, 0.5, *shape) for shape in shapes], states(d)

    def outputs(x, params, first):
        return torch.lstm(x, first, params, *options) if is_lstm else torch.gru(x, *first, params, *options)

    def records(x, params, first):
        x, kept = x.transpose(0, 1) if is_batch_first else x, []
        for k in range(passes):
            if k and not k % directions:
                x = torch.cat([record[4] for record in kept[-directions:]], 2)
            weights, state, steps = params[k * count :][:count], [each[k] for each in first], [None] * TIMES
            for time in range(TIMES)[:: -1 if k % directions else 1]:
                terms = (torch.nn.functional.linear(y, *weights[j::2]) for j, y in enumerate((x[time], state[0])))
                state, steps[time] = (lstm_cell if is_lstm else gru_cell)(*terms, *state)
            kept.append([torch.stack(values) for values in zip(*steps, strict=True)])
        return list(map(list, zip(*kept, strict=True)))

    def forward_arguments(d):
        x, params, first = inputs(d)
        return [x, params, first if is_lstm else first[0], None, *options]

    def forward(x, params, first, *_):
        first = first if is_lstm else [first]
        return *outputs(x, params, first), *records(x, params, first)

    def backward_arguments(d):
        x, params, first = inputs(d)
        wide = [[torch.from_numpy(y.astype("f8")) for y in ys] for ys in ([x], params, first)]
        kept = [[np.asarray(y, d.dtype) for y in ys] for ys in records(wide[0][0], *wide[1:])]
        middle = (d(*sequence, directions * WIDTH), *states(d), *kept, None)
        if is_lstm:
            return [x, first, params, *middle, *options, None]
        return [x, params, *first, *middle, *options[:2], *options[4:]]

    def backward(x, second, third, *rest):
        params, first = (third, second) if is_lstm else (second, [third])
        leaves = [leaf.requires_grad_() for leaf in (x, *first, *params)]
        gradients = torch.autograd.grad(outputs(x, params, first), leaves, rest[: 2 + is_lstm])
        return *gradients[: 2 + is_lstm], list(gradients[2 + is_lstm :])

    common = {"dtypes": DTYPES, "ulps": 16, "is_rigid": True, "label": f"{layers} layers"}  # a few for each time
    return [
        Example(name, forward_arguments, forward, **common),
        Example(
            "LstmBackward" if is_lstm else "GRUBackward", backward_arguments, backward, rounds_midway=True, **common
        ),
    ]


EXAMPLES = [
    example
    for name in ("LSTM", "GRU")
    for options in ((True, 2, 2, True), (False, 1, 1, False))
    for example in examples(name, *options)
]
