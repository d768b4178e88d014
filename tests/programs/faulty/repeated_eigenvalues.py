import torch

matrix = torch.nn.Parameter(torch.eye(3))
optimizer = torch.optim.SGD([matrix], lr=0.1)
vectors = torch.linalg.eigh(matrix).eigenvectors  # fault: op=Eigh phase=backward cause=gaps
(vectors * torch.arange(9.0).view(3, 3)).sum().backward()
optimizer.step()
