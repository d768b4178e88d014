import torch

table = torch.nn.Embedding(9, 4, sparse=True)
torch.nn.init.zeros_(table.weight)
optimizer = torch.optim.SGD(table.parameters(), lr=0.1)
table(torch.tensor([1, 2])).sqrt().sum().backward()  # fault: op=SqrtBackward tensor=weight
optimizer.step()
