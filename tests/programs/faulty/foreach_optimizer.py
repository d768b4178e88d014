import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.Linear(4, 1)).half()
optimizer = torch.optim.Adam(model.parameters(), foreach=True)
model(torch.tensor([1, 2])).sum().backward()
optimizer.step()  # fault: op=_foreach_addcdiv_ step=0 phase=optimizer tensor=0.weight
