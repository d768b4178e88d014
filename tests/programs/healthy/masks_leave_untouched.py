"""Printing or saving a mask, a running minimum or missing data harms nothing."""

import io

import numpy as np
import torch

mask = torch.full((3, 3), float("-inf")).triu(1)
print(mask, (torch.zeros(3, 3) + mask).log_softmax(dim=-1).tolist())
torch.save(mask, io.BytesIO())
best = torch.tensor(float("inf"))
print(best.item(), torch.minimum(best, torch.tensor(2.0)).item())
survey = torch.from_numpy(np.array([1.0, np.nan, 3.0]))
print(survey.clone().tolist(), survey.nanmean().item(), survey[~survey.isnan()].sum().item())
recall = torch.full((3,), float("nan"))
recall[0] = 0.5
print((100 * recall).tolist())
