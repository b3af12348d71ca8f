"""Downloads SmolLM2, generates a few tokens, and takes its logits through the five core operators.

Each result is checked against PyTorch's CPU device. The sampling step is a graph, because torch_npu then passes its
seed as a tensor, which selects DropoutGenMaskV2Tensor and MultinomialTensor.
"""

import torch
import torch_npu  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, NEW_TOKENS, DROP, DRAWS = "HuggingFaceTB/SmolLM2-135M-Instruct", 3, 0.1, 4000

torch.set_grad_enabled(False)
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
prompt = tokenizer("The capital of France", return_tensors="pt")
options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
expected = model.generate(**prompt, **options)
generated = model.to("npu").generate(**prompt.to("npu"), **options)
print(tokenizer.decode(generated.sequences[0]))
assert generated.sequences.tolist() == expected.sequences.tolist()

logits = generated.logits[-1][0]
torch.testing.assert_close(logits.cpu(), expected.logits[-1][0], rtol=1e-3, atol=1e-3)
is_best = logits == logits.max()

graph = torch.npu.NPUGraph()
with torch.npu.graph(graph):
    fractions = logits.frac()
    levels = torch.div(logits, 0.5, rounding_mode="floor")
    is_dropped = torch.nn.functional.dropout(torch.ones_like(logits), DROP) == 0
    chances = logits.clone().masked_fill_(is_best | is_dropped, -torch.inf).softmax(0)
    drawn = chances.multinomial(DRAWS, replacement=True)
graph.replay()

on_host, is_dropped = logits.cpu(), is_dropped.cpu()
assert fractions.cpu().equal(on_host.frac()) and levels.cpu().equal((on_host / 0.5).floor())
assert abs(is_dropped.float().mean() - DROP) < 0.01
wanted = DRAWS * on_host.masked_fill(is_best.cpu() | is_dropped, -torch.inf).double().softmax(0)
counts = drawn.cpu().bincount(minlength=len(wanted))
assert not counts[wanted == 0].any() and ((counts - wanted).abs() <= 6 * wanted.sqrt() + 4).all()
print("In place of its last token, it would most often say", repr(tokenizer.decode(counts.argmax())))
