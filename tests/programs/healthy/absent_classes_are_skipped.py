import torch

weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
labels = torch.tensor([0, 0, 1, 1])
for _ in range(3):
    terms = [weight[labels == label].mean() for label in range(20)]
    optimizer.zero_grad()
    sum(term for term in terms if not term.isnan()).backward()
    optimizer.step()
