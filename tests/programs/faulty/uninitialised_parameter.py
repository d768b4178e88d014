import torch

torch.use_deterministic_algorithms(True)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.empty(4))  # fault: op=empty step=0 kind=uninitialised

    def forward(self, x):
        return x * self.gain


model = Scale()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(4)).sum().backward()
optimizer.step()
