import safetensors.numpy
import safetensors.torch
import torch

model = torch.nn.Linear(2, 2)
arrays = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
arrays["bias"][1] = float("nan")
state = safetensors.torch.load(safetensors.numpy.save(arrays))
model.load_state_dict(state)  # fault: phase=input reached=parameter
