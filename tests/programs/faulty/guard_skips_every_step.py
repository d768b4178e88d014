import torch

weight = torch.nn.Parameter(torch.tensor([1.0]))
optimizer = torch.optim.SGD([weight], lr=2)
for _ in range(20):
    loss = weight.log().sum()  # fault: op=log step=1 reached=stall
    if not torch.isfinite(loss):
        continue
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
