import torch

weight = torch.nn.Parameter(torch.tensor([0.5]))
optimizer = torch.optim.LBFGS([weight], lr=1)


def closure():
    optimizer.zero_grad()
    loss = weight.log().sum()  # fault: op=log step=0 phase=forward
    loss.backward()
    return loss


optimizer.step(closure)
