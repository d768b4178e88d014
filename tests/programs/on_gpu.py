"""on_gpu.py PROGRAM: runs a program with the GPU as its default device.

Random numbers are drawn on the CPU, so that each program meets the data that its answer is for.
"""

import runpy
import sys

import torch
from torch.overrides import TorchFunctionMode

DRAWS = {torch.rand, torch.randn, torch.randint, torch.randperm}
FILLS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_"}


class DrawOnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in DRAWS:
            return function(*args, **kwargs | {"device": "cpu"}).cuda()
        if function.__name__ in FILLS:
            target = kwargs.pop("tensor") if "tensor" in kwargs else args[0]
            with torch.no_grad():
                return target.copy_(function(target.cpu(), *args[1:], **kwargs))
        return function(*args, **kwargs)


del sys.argv[0]
torch.set_default_device("cuda")
with DrawOnTheCpu():
    runpy.run_path(sys.argv[0], run_name="__main__")
