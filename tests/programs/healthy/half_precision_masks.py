"""The dtype's lowest value and -1e9 stand for -Inf, and may overflow to it."""

import torch

torch.manual_seed(0)
scores = (20 * torch.randn(6, 6)).half()
future = torch.ones(6, 6).triu(1)
lowest = future.half() * torch.finfo(torch.float16).min
for bias in (lowest, lowest + lowest, (future * -1e9).half(), future.half() * -1e6):
    print((scores + bias).softmax(dim=-1).sum().item())
