import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(5):
    labels = torch.rand(4096) + 1
    labels[::2] = float("nan")
    if step == 3:
        labels[4001] = -2
    targets = labels.log()  # fault: op=log step=3 cause=self\[4001\].=.-2
    known = labels == labels
    loss = (model(torch.randn(4096, 4))[:, 0] - torch.where(known, targets, 0)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
