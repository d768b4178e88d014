import torch

model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
labels = torch.tensor([1.0, torch.nan])  # fault: phase=input remedy=does.not.mask.its.gradient
((model(torch.ones(2, 2))[:, 0] - labels) ** 2)[~labels.isnan()].mean().backward()
optimizer.step()
