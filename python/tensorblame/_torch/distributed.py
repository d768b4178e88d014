"""Tells the adapter this process's rank, and which parameters are replicas of one another."""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist

from tensorblame import _core
from tensorblame._torch import native
from tensorblame._torch.wrapping import after, before

_optimizers_seen: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


def _declare_replicas(parameters: Iterable[object], lowest_rank: int) -> None:
    for handle in native.handles_of(parameters):
        native.declare_replica(handle, lowest_rank)


def _lowest_replica(dtensor: Any) -> int:
    mesh = dtensor.device_mesh
    place = zip(dtensor.placements, mesh.get_coordinate(), strict=True)
    return int(mesh.mesh[tuple(0 if placement.is_replicate() else i for placement, i in place)])


def local_gradients(
    optimizer: torch.optim.Optimizer, parameters: list[torch.Tensor]
) -> list[int] | None:
    """The handles of their gradients, or 0 for none, if some of them may be DTensors."""
    module = sys.modules.get("torch.distributed.tensor")
    if module is None or not dist.is_initialized():
        return None
    if id(optimizer) not in _optimizers_seen:
        _optimizers_seen[id(optimizer)] = optimizer
        for parameter in parameters:
            if isinstance(parameter, module.DTensor) and parameter.device_mesh.get_coordinate():
                _declare_replicas([parameter], _lowest_replica(parameter))
    return [(native.handles_of([parameter.grad]) or [0])[0] for parameter in parameters]


def _on_data_parallel(_: None, model: Any, *__: object, **___: object) -> None:
    ranks = dist.get_process_group_ranks(model.process_group)
    _declare_replicas(model._module_parameters, min(ranks))


def _note_rank(group: "dist.ProcessGroup | None") -> None:
    if group is not None:
        _core.set_rank(group.rank())


def install() -> None:
    if dist.is_available():
        after(torch.nn.parallel.DistributedDataParallel, "__init__", _on_data_parallel)
        after(dist.Work, "_source_rank", lambda rank, _: _core.name_source(rank))
        before(dist.distributed_c10d, "_update_default_pg", _note_rank)


def attach() -> None:
    if dist.is_available():
        _note_rank(dist.group.WORLD)
