"""Fine-tunes distilgpt2 on a few sentences, in mixed precision, until it recites them. It downloads the model."""

import torch
import torch_npu  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
FACTS = ["The lighthouse keeper drinks seven cups of tea.", "Every purple submarine sleeps under the old bridge."]

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME, pad_token="<|endoftext|>")
model = AutoModelForCausalLM.from_pretrained(NAME).to("npu").train()
batch = tokenizer(FACTS, return_tensors="pt", padding=True).to("npu")
labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)

for step in range(12):
    with torch.autocast("npu", torch.bfloat16):
        loss = model(**batch, labels=labels).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")

start = tokenizer("Every purple", return_tensors="pt").to("npu")
recited = tokenizer.decode(model.eval().generate(**start, max_new_tokens=7, do_sample=False)[0])
print(recited)
assert recited == FACTS[1]
