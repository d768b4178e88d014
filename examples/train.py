"""Metric learning with a bug: one pair is identical, and the loss turns NaN a step later."""

import torch
from torch import nn


class Miner(nn.Module):
    def forward(self, anchors: torch.Tensor, positives: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            table = torch.cdist(anchors, positives).fill_diagonal_(float("inf"))
        squared = (anchors - positives).pow(2).sum(dim=1)
        distance = squared.sqrt()
        nearest_other = (anchors - positives[table.argmin(dim=1)]).norm(dim=1)
        return nn.functional.softplus(distance - nearest_other).mean()


torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(12, 32), nn.Tanh(), nn.Linear(32, 16))
model = nn.ModuleDict({"encoder": encoder, "miner": Miner()})
optimizer = torch.optim.Adam(model.parameters())
items = torch.randn(40, 12)
views = items + 0.1 * torch.randn(40, 12)
views[27] = items[27]

for step, (x, y) in enumerate(zip(items.chunk(5), views.chunk(5), strict=True)):
    loss = model["miner"](encoder(x), encoder(y))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}", flush=True)
