import torch

torch.manual_seed(0)
weight = torch.randn(8, requires_grad=True)
for _ in range(40):
    loss = (weight**4).sum()  # fault: op=pow phase=forward kind=overflow
    loss.backward()
    with torch.no_grad():
        weight -= 5 * weight.grad
    weight.grad = None
