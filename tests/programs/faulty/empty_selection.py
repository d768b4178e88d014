import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
for threshold in (0.0, 0.5, 9.0):
    x = torch.randn(32, 4)
    errors = model(x).square()[x[:, 0] > threshold]
    loss = errors.mean()  # fault: op=mean step=2 phase=forward cause=no.elements
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
