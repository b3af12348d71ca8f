"""Current architectures of transformers against the CPU device."""

import pytest
import tiny
import torch


def outcome(model):
    """Logits, gradients and greedy tokens, for a batch that is padded on the left."""
    ids = tiny.tokens(2, 20).to(model.device)
    ids[1, :5] = 0
    mask = ids.ne(0).long()
    output = model(ids, attention_mask=mask, labels=ids.masked_fill(mask.cumsum(1) < 2, -100))
    output.loss.backward()
    return {
        "logits": output.logits[mask.bool()],
        "gradients": {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None},
        "tokens": model.eval().generate(ids, attention_mask=mask, max_new_tokens=5, do_sample=False),
    }


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_architecture(architecture):
    found, expected = outcome(tiny.model(architecture).npu()), outcome(tiny.model(architecture))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4, check_device=False)
