"""The clients' own faults that docs/stacks.md lists, and their remedies. When a client mends one, its row can go."""

import pytest
import tiny
import torch
from trainers import history, supervised


def losses(folder, device, **options):
    return history(supervised(tiny.model(), folder, device, **options), device)["loss"]


def test_the_wheels_fused_adamw_goes_wrong_from_the_third_loss(tmp_path):
    expected = losses(tmp_path, "cpu", optim="adamw_torch")
    found = losses(tmp_path, "npu", optim="adamw_torch_npu_fused")
    assert found[:2] == pytest.approx(expected[:2], abs=1e-3)
    assert found[2] != pytest.approx(expected[2], abs=1e-2)
    assert losses(tmp_path, "npu", optim="adamw_torch") == pytest.approx(expected, abs=1e-3)


def test_that_optimiser_is_right_if_gradients_are_zeroed_in_place(tmp_path):
    trainer = supervised(tiny.model(), tmp_path, "npu", optim="adamw_torch_npu_fused")
    zero_grad = trainer.model.zero_grad
    trainer.model.zero_grad = lambda: zero_grad(set_to_none=False)
    assert history(trainer, "npu")["loss"] == pytest.approx(losses(tmp_path, "cpu", optim="adamw_torch"), abs=1e-3)


def test_fp16_fails_with_the_default_optimiser(tmp_path):
    with pytest.raises(TypeError, match="grad_scaler"):
        losses(tmp_path, "npu", fp16=True)
    assert losses(tmp_path, "npu", fp16=True, optim="adamw_torch") == pytest.approx(losses(tmp_path, "cpu"), abs=0.02)


def test_flash_attention_drops_the_sliding_window():
    def error(attention):
        """The largest at each position."""
        model = tiny.model("gemma3_text", dtype=torch.float16, attn_implementation=attention).npu()
        return (model(ids.npu()).logits.cpu() - expected).abs().amax((0, 2))

    reference, ids = tiny.model("gemma3_text"), tiny.tokens(2, 20)
    expected, window = reference(ids).logits, reference.config.sliding_window
    flash = error("flash_attention_2")
    assert flash[:window].max() < 0.02 < flash[window:].min()
    assert error("sdpa").max() < 0.02
