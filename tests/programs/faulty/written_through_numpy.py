import torch

x = torch.ones(4)
x.numpy()[2] = float("nan")
y = x * 2  # fault: op=input phase=input
print(y.sum().item())
