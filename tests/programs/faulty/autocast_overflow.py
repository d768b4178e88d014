import torch


class Scorer(torch.nn.Module):
    def forward(self, x):
        return (x @ x.t()).tanh()  # fault: op=mm module=1 kind=overflow


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Identity(), Scorer())
with torch.autocast("cpu", dtype=torch.float16):
    print(model(100 * torch.randn(4, 32)).mean().item())
