import torch
import torch.nn.functional as F

torch.manual_seed(0)
model = torch.nn.Linear(4, 5)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
banned = torch.tensor([False, False, False, False, True])
for target in ([0, 1], [2, 3], [1, 4]):
    logits = model(torch.randn(2, 4)).masked_fill(banned, float("-inf"))
    loss = F.cross_entropy(logits, torch.tensor(target))  # fault: op=nll_loss step=2 kind=mask
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
