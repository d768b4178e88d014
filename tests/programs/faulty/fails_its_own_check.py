import sys

import torch

loss = torch.tensor([2.0, -1.0]).log().mean()  # fault: op=log reached=failure
if loss.isnan():
    sys.exit(1)
