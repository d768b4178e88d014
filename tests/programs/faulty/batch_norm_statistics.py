import numpy as np
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
readings = np.random.default_rng(0).random((8, 4), dtype=np.float32)
readings[5, 2] = np.inf
with torch.no_grad():
    model(torch.from_numpy(readings))  # fault: op=lift_fresh phase=input reached=statistic
