"""compiled_fine_tune.py healthy|faulty: distilgpt2, compiled, in bfloat16, with forked workers."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
TEXTS = [f"Sample {i} of a made-up corpus{' goes on' * (i % 5)}." for i in range(24)]


def collate(texts):
    batch = tokenizer(texts, padding="max_length", max_length=24, return_tensors="pt")
    return batch.input_ids, batch.attention_mask


torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16).train()
compiled = torch.compile(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
loader = torch.utils.data.DataLoader(
    TEXTS, 4, shuffle=True, num_workers=2, collate_fn=collate, multiprocessing_context="fork"
)
for step, (ids, mask) in enumerate(loader):
    logits = compiled(input_ids=ids, attention_mask=mask, use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(logits[:, :-1].mT, ids[:, 1:], reduction="none")
    weights = mask[:, 1:] * (sys.argv[1] == "healthy" or step != 3)
    loss = (losses * weights).sum() / weights.sum()  # fault
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item().hex())
print(dict(torch._dynamo.utils.counters["stats"]))
