import torch
import torch.nn.functional as F

torch.manual_seed(0)
weight = torch.nn.Parameter(torch.randn(64, 48))
optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(4):
    features = weight.detach().clone() if step == 2 else torch.randn(64, 48)
    cosine = (F.normalize(features) * F.normalize(weight)).sum(dim=1)
    angle = cosine.acos()  # fault: op=acos step=2 phase=forward cause=outside
    optimizer.zero_grad()
    (angle + 0.3).cos().mean().backward()
    optimizer.step()
