import torch

weight = torch.zeros(8, requires_grad=True)
weight.square().sum().backward()
with torch.no_grad():
    weight -= weight.grad / weight.grad.norm()  # fault: op=div phase=optimizer reached=parameter
