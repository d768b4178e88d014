import torch
from torch.utils.checkpoint import checkpoint


class Distance(torch.nn.Module):
    def forward(self, x):
        return x.relu().sqrt() + x  # harmless: the gradient of relu selects the Inf away


class Norm(torch.nn.Module):
    def forward(self, x):
        return x.square().sum(-1).sqrt()  # fault: op=SqrtBackward step=1 phase=backward module=2


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), Distance(), Norm())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for gain in (1.0, 0.0):
    x = (gain * torch.randn(8, 4)).requires_grad_()
    checkpoint(model, x, use_reentrant=False).sum().backward()
    optimizer.step()
