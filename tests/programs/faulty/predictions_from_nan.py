import torch

features = torch.zeros(4, 3)
logits = features / features.std(dim=0)  # fault: op=div reached=choice
_, predicted = torch.max(logits, 1)
print((predicted == torch.arange(4)).float().mean().item())
