"""Memory that is never read may hold anything."""

import torch

torch.use_deterministic_algorithms(True)
a, b = torch.ones(2, 3, 3), torch.ones(2, 3, 3)
print(torch.baddbmm(torch.empty(2, 3, 3), a, b, beta=0).sum().item())
shared = torch.empty(5)
shared.numpy()[:] = 1
print(shared.sum().item())
cache = torch.empty(8, 2)
cache[torch.tensor([0, 1])] = torch.ones(2, 2)
print(cache[:2].sum().item(), torch.zeros_like(cache).sum().item())
