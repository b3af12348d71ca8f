"""One decode step of a language model, captured once and replayed, with fresh random numbers each time."""

import numpy as np

import aclnn_gpu as ag

TEMPERATURE, FLOOR = 0.8, 1e-5


def capture_decode_step(logits, banned, generator):
    with ag.capture() as graph:
        scores = logits / TEMPERATURE
        ag.masked_fill_(scores, banned, float("-inf"))
        ag.softmax(scores, -1, out=scores)
        ag.masked_fill_(scores, scores < FLOOR, 0)
        tokens = ag.multinomial(scores, 1, generator=generator)
    return graph, tokens


def main(batch=32, vocabulary=128_000):
    rng = np.random.default_rng(0)
    banned = rng.random(vocabulary) < 0.1
    logits = ag.empty((batch, vocabulary))
    graph, tokens = capture_decode_step(logits, ag.asarray(banned), ag.Generator(seed=7))

    for step in range(3):
        values = 3 * rng.standard_normal(logits.shape, np.float32)  # a model's output
        logits[:] = values
        graph.replay()
        drawn = tokens.numpy()

        powers = np.exp(np.where(banned, -np.inf, values / np.float64(TEMPERATURE)))
        chances = np.take_along_axis(powers, drawn, 1) / powers.sum(1, keepdims=True)
        assert (chances > 0.999 * FLOOR).all(), "a banned or an unlikely token was drawn"
        print(f"step {step}: {drawn.ravel()[:8]}")

    graph.replay()
    assert (tokens.numpy() != drawn).any(), "the same logits must give a fresh draw"


if __name__ == "__main__":
    main()
