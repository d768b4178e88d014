"""runaway.py STEPS ONSET: healthy until ONSET, from when the scores grow until exp overflows."""

import sys

import torch

steps, onset = map(int, sys.argv[1:])
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(steps):
    if step > onset:
        model[2].weight.data *= 1.3
    scores = model(torch.randn(16, 8))
    weights = scores.exp()  # fault
    loss = (weights / weights.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
