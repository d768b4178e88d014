import torch

weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.Adam([weight])
for gain in (1.0, 1e25):
    optimizer.zero_grad()
    (gain * weight).sum().backward()
    optimizer.step()  # fault: op=addcmul step=1 phase=optimizer reached=statistic
