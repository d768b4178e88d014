import torch

with torch.inference_mode():
    counts = torch.tensor([3.0, 0.0, 2.0])
    torch.reciprocal(counts, out=counts)  # fault: op=reciprocal cause=self\[1\].=.0
    print(counts.numpy())
