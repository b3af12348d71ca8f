"""Downloads SmolLM2 and generates text: a padded batch, then a decode step that is replayed as a graph."""

import torch
import torch_npu  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

NAME, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 12

tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
batch = tokenizer(["The capital of France is", "Once upon a time, in a"], return_tensors="pt", padding=True)
expected = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)

model, batch = model.to("npu"), batch.to("npu")
texts = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
print(*tokenizer.batch_decode(texts, skip_special_tokens=True), sep="\n")
assert texts.tolist() == expected.tolist()

# A graph has fixed addresses, so the cache is static and the step updates its own inputs.
torch.set_grad_enabled(False)
prompt, length = batch["input_ids"][1:], texts.shape[1]
cache, slots = StaticCache(model.config, max_cache_len=length), torch.arange(length, device="npu")
token = model(prompt, past_key_values=cache).logits[:, -1:].argmax(-1)
position, tokens = torch.tensor([[prompt.shape[1]]], device="npu"), [token.item()]

graph = torch.npu.NPUGraph()
with torch.npu.graph(graph):
    visible = (slots <= position).view(1, 1, 1, length)
    logits = model(token, attention_mask=visible, position_ids=position, past_key_values=cache).logits
    token.copy_(logits.argmax(-1))
    position += 1
for _ in range(NEW_TOKENS - 1):
    graph.replay()
    tokens.append(token.item())
print(tokenizer.decode(tokens))
assert tokens == expected[1, prompt.shape[1] :].tolist()
