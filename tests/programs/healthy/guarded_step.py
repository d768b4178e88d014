"""The program checks the loss itself, and skips the batch."""

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for size in (4, 0, 4):
    loss = model(torch.ones(size, 4)).mean()
    if loss.isfinite():
        loss.backward()
        optimizer.step()
