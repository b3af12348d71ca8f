"""Takes distilgpt2's logits, 50,257 wide, through the five core operators, and checks each step against PyTorch.

It needs `transformers`, and downloads the model (350 MB) unless a folder that holds it is the first argument.
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import aclnn_gpu as ag

PROMPTS = ["The capital of France is", "Once upon a time there", "My favourite programming language is"]
TEMPERATURE, DROP, STEPS, DRAWS = 0.7, 0.1, 8, 20_000


def chances_of(logits, banned, generator):
    """Bans some tokens, and a random tenth of the rest."""
    scores = ag.asarray(logits.numpy())
    assert np.array_equal(ag.frac(scores).numpy(), logits.frac().numpy())

    bits = ag.dropout_gen_mask(scores.shape, DROP, generator=generator)
    dropped = ag.eq(ag.dropout_do_mask(ag.full(scores.shape, 1.0), bits, DROP), 0)
    ag.masked_fill_(scores, ag.asarray(banned.numpy()), -np.inf)
    ag.masked_fill_(scores, dropped, -np.inf)
    ag.div_(scores, TEMPERATURE)
    chances = ag.softmax(scores, -1)

    is_dropped = torch.from_numpy(dropped.numpy())
    assert abs(is_dropped.float().mean() - DROP) < 0.005
    expected = logits.masked_fill(banned | is_dropped, -np.inf) / torch.tensor([TEMPERATURE])
    assert np.array_equal(scores.numpy(), expected.numpy())
    expected = expected.double().softmax(-1).numpy()
    np.testing.assert_allclose(chances.numpy(), expected, rtol=2e-5, atol=1e-30)
    return chances, expected


def check_frequencies(chances, expected, generator):
    for drawn, row in zip(ag.multinomial(chances, DRAWS, True, generator=generator).numpy(), expected, strict=True):
        counts = np.bincount(drawn, minlength=row.size)
        assert not counts[row == 0].any(), "a banned token was drawn"
        assert (abs(counts - DRAWS * row) <= 6 * np.sqrt(DRAWS * row) + 4).all()


@torch.no_grad()
def main(name="distilbert/distilgpt2"):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
    tokens = tokenizer(PROMPTS, return_tensors="pt").input_ids
    banned = torch.tensor(["\n" in word for word in tokenizer.batch_decode([[k] for k in range(len(tokenizer))])])
    banned[tokenizer.eos_token_id] = True
    generator = ag.Generator(seed=7)

    for step in range(STEPS):
        chances, expected = chances_of(model(tokens).logits[:, -1].contiguous(), banned, generator)
        if not step:
            check_frequencies(chances, expected, generator)
        drawn = ag.multinomial(chances, 1, generator=generator).numpy()
        assert (np.take_along_axis(expected, drawn, 1) > 0).all()
        tokens = torch.cat([tokens, torch.from_numpy(drawn)], 1)
    print(*tokenizer.batch_decode(tokens), "ok", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
