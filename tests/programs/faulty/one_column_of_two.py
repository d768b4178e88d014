import torch

table = torch.zeros(6, 3)
table[:, 0] = -torch.ones(6).log1p().log()
table[:, 1] = (-torch.ones(6)).sqrt()  # fault: op=sqrt cause=negative
table[:, 2] = torch.zeros(6) / 0
print(table.t()[:2].sum().item())
