import numpy as np
import torch


def root(x):
    result = torch.empty_like(x)
    with np.errstate(invalid="ignore"):
        np.sqrt(x.numpy(), out=result.numpy())
    return result


library = torch.library.Library("demo", "DEF")
library.define("root(Tensor x) -> Tensor")
library.impl("root", root, "CPU")
y = torch.ops.demo.root(torch.tensor([1.0, -1.0]))  # fault: op=demo::root kind=unobserved
print(y.sum().item())
