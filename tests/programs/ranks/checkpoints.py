"""Saves one state from four ranks in each way that torch.distributed.checkpoint can.

Each save is a folder. NAME.pt beside them holds the whole tensors of the state called NAME.
"""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

RANKS = 4


def whole_tensors(state, prefix=""):
    found = {}
    for key, value in state.items():
        if isinstance(value, dict):
            found |= whole_tensors(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            found[f"{prefix}{key}"] = value.full_tensor() if isinstance(value, DTensor) else value
    return found


def remember(name, state):
    whole = whole_tensors(state)
    if dist.get_rank() == 0:
        torch.save(whole, f"{name}.pt")
    return state


def training_state():
    model = torch.nn.Sequential(
        torch.nn.Linear(5, 7), torch.nn.BatchNorm1d(7), torch.nn.Linear(7, 1)
    )
    fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(8, 5)).square().mean().backward()
    optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    progress = {"epoch": 3, "lowest": torch.tensor(float("inf"))}
    return {"model": weights, "optimizer": moments, "progress": progress}


def layouts():
    line, grid = init_device_mesh("cpu", (RANKS,)), init_device_mesh("cpu", (2, 2))
    spoilt = torch.randn(7, 9)
    # The shard that holds the second of these comes first.
    spoilt[1, 6] = spoilt[2, 0] = float("nan")
    return {
        "rows": distribute_tensor(torch.randn(10, 3), line, [Shard(0)]),
        "columns": distribute_tensor(torch.randn(6, 5).bfloat16(), line, [Shard(1)]),
        "grid": distribute_tensor(spoilt, grid, [Shard(0), Shard(1)]),
        "hybrid": distribute_tensor(torch.randn(3, 5, 2), grid, [Replicate(), Shard(1)]),
        "one_row": distribute_tensor(torch.arange(4).view(1, 4), line, [Shard(0)]),
        "replicated": distribute_tensor(torch.randn(4), line, [Replicate()]),
        "transposed": torch.randn(3, 4).t(),
        "scalar": torch.tensor(2.5),
    }


def main(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    dcp.save(remember("training", training_state()), checkpoint_id="training")
    state = remember("layouts", layouts())
    for writer in (
        dcp.FileSystemWriter("plain"),
        dcp.FileSystemWriter("file_per_shard", single_file_per_rank=False),
        dcp.FileSystemWriter("threads", thread_count=2),
        dcp.FileSystemWriter("safetensors", serialization_format=SerializationFormat.SAFETENSORS),
        dcp.HuggingFaceStorageWriter("hugging_face", save_distributed=True),
    ):
        dcp.save(state, storage_writer=writer)
    own = {"own": torch.full((2,), float("nan") if rank == 2 else 1.0)}
    dcp.save({"rows": state["rows"], **own}, checkpoint_id="apart", use_collectives=False)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, nprocs=RANKS, start_method="fork")
