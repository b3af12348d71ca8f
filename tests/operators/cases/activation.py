from example import Example
from torch.nn import functional

EXAMPLES = [
    Example("Gelu", lambda d: [d(3, 37)], lambda x: functional.gelu(x, approximate="tanh")),
    Example("LeakyRelu", lambda d: [d.extremes(3, 37), 0.25], functional.leaky_relu, ulps=0),
]
