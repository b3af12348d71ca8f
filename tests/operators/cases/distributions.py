"""Random operators, against the definitions of docs/random.md."""

import numpy as np
import reference
import torch
from example import Example
from harness import dtypes

SHAPE, STATE = (3, 37), [2**62 + 5, 8]
F32 = dtypes("f4")


def shaped(values, shape=SHAPE):
    return torch.from_numpy(values.reshape(shape))


def fillers(name, options, expected, dtypes, **tolerance):
    """`expected` takes a count, the options, a seed and an offset."""
    arguments = lambda d: [d(*SHAPE), *options, *STATE]  # noqa: E731
    in_memory = lambda d: [d(*SHAPE), *options, np.array(STATE[:1]), np.array([-4]), STATE[1] + 4]  # noqa: E731
    result = lambda x, *_: shaped(expected(x.numel(), *options, *STATE), x.shape)  # noqa: E731
    label = dtypes[0].name
    yield Example(f"Inplace{name}", arguments, result, dtypes, label=label, **tolerance)
    yield Example(f"Inplace{name}Tensor", in_memory, result, dtypes[:1], label=label, **tolerance)


def uniform(dtype):
    return lambda *given: reference.uniform(*given, dtype).astype("i8" if dtype.kind == "i" else "f8")


def normal(bits):
    return lambda count, mean, std, *state: mean + std * reference.normal(count, bits, *state)


def of_moments(mean, std):
    def arguments(d):
        return [d(*SHAPE) if mean == "Tensor" else 2.0, d.between(0, 3, *SHAPE) if std == "Tensor" else 0.5, *STATE]

    expected = lambda mean, std, *state: mean + std * shaped(reference.normal(111, 24, *state))  # noqa: E731
    return Example(f"Normal{mean}{std}", arguments, expected, F32, ulps=8, needs_outputs=mean == std == "Float")


def kept(x, prob, *state):
    mask = reference.dropout_mask(x.numel(), prob, *state)
    return shaped(np.unpackbits(mask, count=x.numel(), bitorder="little"), x.shape), torch.from_numpy(mask)


def fractions(x, *state):
    return shaped(reference.fractions(x.numel(), 24, *state), x.shape)


def bernoulli(x, prob, *state):
    return (fractions(x, *state) < prob if isinstance(prob, torch.Tensor) else kept(x, 1 - prob, *state)[0]).double()


def dropout(x, prob, *state):
    is_kept, mask = kept(x, prob, *state[-2:])
    return x * is_kept / (1 - prob), mask


def dropout_backward(gradient, mask, scale):
    return gradient * shaped(np.unpackbits(mask.numpy(), count=111, bitorder="little")) * scale


def random_relu(x, noise, lower, upper, trains, *state):
    slopes = torch.where(x > 0, 1, lower + (upper - lower) * fractions(x, *state))
    return (slopes, x * slopes) if trains else (noise, torch.rrelu(x, lower, upper))


def noisy(trains):
    return lambda d: [d(*SHAPE), d(*SHAPE), 0.125, 0.5, trains, *STATE]


EXAMPLES = [
    *(
        example
        for dtype in dtypes("f4 bf16 f8 i4")
        for example in fillers("Uniform", [-3.0, 4.5], uniform(dtype), [dtype], ulps=0)
    ),
    *fillers("Random", [-3, 100], reference.integers, dtypes("i1 i8")),
    *fillers("Random", [-(2**63), 2**63 - 1], reference.integers, dtypes("i8")),
    *fillers("Normal", [2.0, 0.5], normal(24), dtypes("f4 bf16"), ulps=8),
    *fillers("Normal", [2.0, 0.5], normal(53), dtypes("f8"), ulps=8),
    *(of_moments(mean, std) for mean in ("Float", "Tensor") for std in ("Float", "Tensor")),
    Example(
        "SimThreadExponential",
        lambda d: [x := d(*SHAPE), x.size, 4.0, *STATE],
        lambda x, count, rate, *state: shaped(-np.log(reference.tails(count, 24, *state)) / rate, x.shape),
        dtypes("f2 f4"),
        is_pointwise=True,
    ),
    Example("Randperm", lambda d: [301, *STATE], lambda *x: torch.from_numpy(reference.permutation(*x)), dtypes("i8")),
    *(
        Example(f"{place}Bernoulli{form}", lambda d, prob=prob: [d(*SHAPE), prob(d), *STATE], bernoulli, F32, ulps=0)
        for place in ("", "Inplace")
        for form, prob in (("", lambda d: 0.3), ("Tensor", lambda d: d.between(0, 1, 37)))
    ),
    Example("Dropout", lambda d: [d(*SHAPE), 0.25, True, *STATE], dropout),
    Example("DropoutV3", lambda d: [d(*SHAPE), None, 0.25, *STATE], lambda x, _, *rest: dropout(x, *rest), F32),
    Example("DropoutBackward", lambda d: [d(*SHAPE), d.between(0, 256, 16, dtype="u1"), 1.3], dropout_backward),
    Example("RReluWithNoise", noisy(True), random_relu, dtypes("f4 f2"), rounds_midway=True, ulps=1),
    Example("RReluWithNoise", noisy(False), random_relu, F32, label="inference"),
    Example("InplaceRReluWithNoise", noisy(True), lambda *given: random_relu(*given)[::-1], F32),
]
