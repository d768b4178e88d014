import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
for gain in (1.0, 1.0, 0.0):
    loss = (gain * model(torch.ones(4))).abs().pow(0.5)  # fault: op=PowBackward step=2
    optimizer.zero_grad()
    loss.sum().backward()
    optimizer.step()
