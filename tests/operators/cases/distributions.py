"""Random operators, against the definitions of docs/random.md."""

import numpy as np
import reference
import torch
from example import Example
from harness import dtypes
from reference import category

SHAPE, STATE = (3, 37), [2**62 + 5, 8]
STATE_IN_MEMORY = [np.array(STATE[:1]), np.array([-4]), STATE[1] + 4]  # the two offsets are added
F32 = dtypes("f4")


def shaped(values, shape=SHAPE):
    return torch.from_numpy(values.reshape(shape))


def fillers(name, options, expected, dtypes, label, **tolerance):
    """`expected` takes a count, the options, a seed, an offset and the dtype."""

    def result(x, *_):
        return expected(x.size, *options, *STATE, x.dtype).reshape(x.shape)

    for form, state, own in (("", STATE, dtypes), ("Tensor", STATE_IN_MEMORY, dtypes[:1])):
        arguments = lambda d, state=state: [d(*SHAPE), *options, *state]  # noqa: E731
        yield Example(f"Inplace{name}{form}", arguments, result, own, label=label, in_numpy=True, **tolerance)


def integers(count, low, high, seed, offset, _):
    return reference.integers(count, low, high, seed, offset)


def normal(count, mean, std, seed, offset, dtype):
    return mean + std * reference.normal(count, 53 if dtype == "f8" else 24, seed, offset)


def of_moments(mean, std):
    def arguments(d):
        return [d(*SHAPE) if mean == "Tensor" else 2.0, d.between(0, 3, *SHAPE) if std == "Tensor" else 0.5, *STATE]

    def example(dtype, **options):
        expected = lambda mean, std, *state: mean + std * shaped(normal(111, 0, 1, *state, dtype))  # noqa: E731
        is_sizeless = mean == std == "Float"
        return Example(
            f"Normal{mean}{std}", arguments, expected, dtypes(dtype), 8, needs_outputs=is_sizeless, **options
        )

    return example("f4"), example("f8", label="f64")


def drawn_mask(shape, prob, seed, offset, dtype=np.float32):
    return reference.dropout_mask(int(np.prod(shape)), prob, seed, offset, dtype)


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
    Example("DropoutGenMask", lambda d: [SHAPE, 0.3, *STATE], drawn_mask, F32, in_numpy=True),
    Example("DropoutGenMaskV2", lambda d: [SHAPE, 0.3, *STATE, d.dtype], drawn_mask, in_numpy=True),
    Example(
        "DropoutGenMaskV2Tensor",
        lambda d: [SHAPE, 0.3, *STATE_IN_MEMORY, d.dtype],
        lambda shape, prob, _, __, ___, dtype: drawn_mask(shape, prob, *STATE, dtype),
        in_numpy=True,
    ),
    Example(
        "DropoutDoMask",
        lambda d: [d.extremes(*SHAPE), d.between(0, 256, 16, dtype="u1"), 0.3],
        reference.dropout_do_mask,
        ulps=0,
        in_numpy=True,
    ),
    Example("Multinomial", lambda d: [d.between(0, 3, *SHAPE), 5, True, *STATE], reference.multinomial, in_numpy=True),
    Example(
        "MultinomialTensor",
        lambda d: [d.between(0, 3, *SHAPE), 5, False, *STATE_IN_MEMORY],
        lambda weights, samples, replaces, *_: reference.multinomial(weights, samples, replaces, *STATE),
        in_numpy=True,
    ),
    *fillers("Uniform", [-3.0, 4.5], reference.uniform, dtypes("f4 bf16 f8 i4"), "", ulps=0),
    *fillers("Uniform", [2.5, 120.0], reference.uniform, dtypes("u1"), "unsigned", ulps=0),
    *fillers("Random", [-3, 100], integers, dtypes("i1 i8"), ""),
    *fillers("Random", [-(2**63), 2**63 - 1], integers, dtypes("i8"), "the widest range"),
    *(
        example
        for dtype in ("u1", "?")
        for example in fillers("Random", [0, 2], integers, dtypes(dtype), f"bits as {dtype}")
    ),
    *fillers("Normal", [2.0, 0.5], normal, dtypes("f4 bf16 f8"), "", ulps=8),
    *(example for mean in ("Float", "Tensor") for std in ("Float", "Tensor") for example in of_moments(mean, std)),
    Example(
        "SimThreadExponential",
        lambda d: [x := d(*SHAPE), x.size, 4.0, *STATE],
        lambda x, count, rate, *state: shaped(-np.log(reference.tails(count, 24, *state)) / rate, x.shape),
        dtypes("f2 f4"),
        is_pointwise=True,
    ),
    Example(
        "Randperm",
        lambda d: [301, *STATE],
        reference.permutation,
        dtypes("i8 i2 i4 f2 f4 f8"),
        ulps=0,
        out_dtypes="=",
        in_numpy=True,
    ),
    Example(
        "Randperm",
        lambda d: [101, *STATE],
        reference.permutation,
        dtypes("u1 i1 bf16"),
        ulps=0,
        out_dtypes="=",
        in_numpy=True,
        label="short",
    ),
    *(
        Example(
            f"{place}Bernoulli{form}",
            lambda d, prob=prob: [d(*SHAPE), prob(d), *STATE],
            bernoulli,
            F32,
            ulps=0,
            out_dtypes="=",
        )
        for place in ("", "Inplace")
        for form, prob in (
            ("", lambda d: 0.3),
            ("Tensor", lambda d: d.between(0, 1, 37, dtype="f4" if category(d.dtype) < 2 else None)),
        )
    ),
    Example("Dropout", lambda d: [d(*SHAPE), 0.25, True, *STATE], dropout),
    Example("DropoutV3", lambda d: [d(*SHAPE), None, 0.25, *STATE], lambda x, _, *rest: dropout(x, *rest), F32),
    Example("DropoutBackward", lambda d: [d(*SHAPE), d.between(0, 256, 16, dtype="u1"), 1.3], dropout_backward),
    Example("RReluWithNoise", noisy(True), random_relu, dtypes("f4 f2"), rounds_midway=True, ulps=1),
    Example("RReluWithNoise", noisy(False), random_relu, F32, label="inference"),
    Example(
        "InplaceRReluWithNoise",
        noisy(True),
        lambda *given: random_relu(*given)[::-1],
        dtypes("f4 f2"),
        rounds_midway=True,
        ulps=1,
    ),
]
