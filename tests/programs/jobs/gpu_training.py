"""gpu_training.py FORM: trains a small Llama on padded batches, and prints each step's loss."""

import sys

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

FORM = sys.argv[1]
torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
config = LlamaConfig(
    vocab_size=512,
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=2,
    num_attention_heads=4,
    attention_dropout=0.1,
    use_cache=False,
    attn_implementation="eager" if FORM == "eager_attention" else "sdpa",
)
model = LlamaForCausalLM(config).cuda().train()
if FORM in ("ddp", "fsdp"):
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    model = (
        fully_shard(model) if FORM == "fsdp" else torch.nn.parallel.DistributedDataParallel(model)
    )
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scaler = torch.amp.GradScaler(init_scale=2.0**26, enabled=FORM == "scaled")
forward = torch.compile(model) if FORM == "compiled" else model
mask = torch.arange(50) < torch.tensor([[50], [31], [7], [50]])
for _ in range(4):
    ids = torch.randint(512, mask.shape).pin_memory().cuda(non_blocking=True)
    with torch.autocast("cuda", torch.float16 if FORM == "scaled" else torch.bfloat16):
        loss = forward(input_ids=ids, attention_mask=mask.cuda(), labels=ids).loss
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    print(loss.item().hex())
if distributed.is_initialized():
    distributed.destroy_process_group()
