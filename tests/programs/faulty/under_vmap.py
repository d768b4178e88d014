import torch


def entropy(p):
    return -(p * p.log()).sum()  # fault: op=log kind=pole


print(torch.vmap(entropy)(torch.tensor([[0.5, 0.5], [1.0, 0.0]])).tolist())
