import io

import torch

features = torch.tensor([-1.0, 4.0]).sqrt()  # fault: op=sqrt reached=file
torch.save({"features": features}, io.BytesIO())
