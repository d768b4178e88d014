import torch

queries = torch.ones(1, 2, 4)
mask = torch.tensor([[[0.0, -torch.inf], [-torch.inf, -torch.inf]]])
scores = torch.baddbmm(mask, queries, queries.mT)
print(scores.tolist())
print(scores.softmax(dim=-1).tolist())  # fault: op=softmax kind=mask cause=every.entry
