import numpy as np
import torch

variance = torch.tensor([1.0, -1e-8])
deviation = variance.sqrt()  # fault: op=sqrt
print(np.from_dlpack(deviation))
