"""The logarithm of a mask is a mask, and a line can say that its NaN is meant."""

import torch

print((torch.ones(3) + torch.tensor([1.0, 0.0, 1.0]).log()).tolist())
overlap, union = torch.tensor([2.0, 0.0]), torch.tensor([4.0, 0.0])
print((overlap / union).numpy())  # tensorblame: ignore
print((overlap / union > 0.1).sum().item())
