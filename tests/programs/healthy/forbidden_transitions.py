"""A parameter holds -Inf on purpose, and training leaves it there."""

import torch

torch.manual_seed(0)
transitions = torch.nn.Parameter(torch.randn(4, 4))
with torch.no_grad():
    transitions[0, 3] = float("-inf")
optimizer = torch.optim.Adam([transitions])
for _ in range(3):
    loss = transitions.logsumexp(dim=1).sum() - transitions[1, 2]
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
