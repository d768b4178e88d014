"""train.py WRAPPER FAULT: a few steps on gloo, with a fault planted on rank 2 at step 3."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.Linear(8, 16), nn.Linear(16, 8), nn.Linear(8, 1)

    def forward(self, x, fault):
        x = self.first(x).tanh()
        x = x + (x.abs() + (-2 if fault == "forward" else 1)).log()  # fault: forward
        kept = fault != "backward"
        x = x + ((x.square() + 1) * kept).sqrt()  # fault: backward
        scores = self.second(x)
        scores = scores.masked_fill(torch.arange(8) > 5, float("-inf")).softmax(-1)
        return self.head(scores)


def wrap(model, wrapper):
    if wrapper == "tensor":
        plan = {"first": ColwiseParallel(), "second": RowwiseParallel()}
        return parallelize_module(model, init_device_mesh("cpu", (4,)), plan)
    if wrapper in ("fsdp", "hsdp"):
        shape = {"fsdp": ((4,), ("shard",)), "hsdp": ((2, 2), ("copy", "shard"))}[wrapper]
        mesh = init_device_mesh("cpu", shape[0], mesh_dim_names=shape[1])
        for module in (model.first, model.second, model):
            fully_shard(module, mesh=mesh)
        return model
    model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=wrapper == "hook")
    if wrapper == "hook":
        model.register_comm_hook(None, fp16_compress_hook)
    return model


def train(wrapper, planted, seed=0):
    rank = dist.get_rank()
    torch.manual_seed(seed)
    model = wrap(Model(), wrapper)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    torch.manual_seed(0 if wrapper == "tensor" else rank)
    for step in range(6):
        fault = planted if (rank, step) == (2, 3) else None
        loss = model(torch.randn(4, 8), fault).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if fault == "drift":
            model.module.head.weight.data[0, 1] += 0.001
        if fault == "kill" and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            os.kill(os.getpid(), 9)
        total = loss.detach().clone()
        dist.all_reduce(total)
        if rank == 0:
            print(step, total.item())


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(*sys.argv[1:])
    dist.destroy_process_group()
