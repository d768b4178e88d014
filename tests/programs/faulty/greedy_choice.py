import torch

logits = torch.tensor([1.0, 0.0, 3.0])
scores = logits / 0.0 * torch.tensor([1.0, 1.0, 1.0])  # fault: op=div reached=choice
print(scores.argmax().item())
