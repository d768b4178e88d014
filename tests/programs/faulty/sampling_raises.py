import contextlib

import torch

weights = torch.zeros(5)
probabilities = weights / weights.sum()  # fault: op=div reached=failure
with contextlib.suppress(RuntimeError):
    torch.multinomial(probabilities, 1)
