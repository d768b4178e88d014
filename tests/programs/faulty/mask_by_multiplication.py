import torch

scores = torch.ones(4, 4)
future = torch.ones(4, 4).triu(1)
bias = future * float("-inf")  # fault: op=mul cause=0.times
print((scores + bias).softmax(dim=-1).tolist())
