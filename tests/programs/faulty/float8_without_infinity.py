import torch

values = torch.tensor([1.0, 900.0])
packed = values.to(torch.float8_e4m3fn)  # fault: op=_to_copy kind=overflow cause=448
print(packed.float().sum().item())
