import torch

torch.manual_seed(0)
padding = torch.zeros(3, 8) / 0
words = torch.tensor([[1.0], [-1.0]]).expand(2, 8).log()  # fault: op=log
hidden = torch.nn.Linear(8, 8)(torch.cat([padding, words])).softmax(dim=-1)
print(hidden[3:].tolist())
