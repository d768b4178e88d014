"""Tells the adapter about losses and saved tensors, which the dispatcher does not know of.

Each hook is installed once and stays. Between recordings it returns at once.
"""

import functools
import os
import sys
import sysconfig
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import torch

import tensorblame
from tensorblame import _core
from tensorblame._imports import when_imported
from tensorblame._torch import distributed, native, regions, steps, watching
from tensorblame._torch.native import handles_of
from tensorblame._torch.wrapping import after, as_hook, before

_loss_was_scaled = False


def _on_backward(t_outputs: Sequence[object], *_: object, **__: object) -> None:
    global _loss_was_scaled
    steps.on_backward()
    for loss in handles_of(t_outputs):
        native.reach_loss(loss)
        if not _loss_was_scaled:
            native.observe_loss(loss)
    _loss_was_scaled = False


def _on_scale(scaler: torch.amp.GradScaler, outputs: object) -> None:
    global _loss_was_scaled
    if scaler.is_enabled():
        native.expect_scaled_gradients()
        for loss in handles_of([outputs]):
            native.observe_loss(loss)
            _loss_was_scaled = True


def _on_dlpack(tensor: torch.Tensor, *_: object, **__: object) -> None:
    # The adapter knows `numpy` by this call, which otherwise does nothing.
    if tensor.is_cpu and not tensor.is_conj():
        tensor.resolve_conj()


def _on_save(storage: Any) -> None:
    native.save_storage(storage._cdata)


def _on_save_tensors(tensors: object = None, *_: object, **__: object) -> None:
    for tensor in handles_of(tensors.values() if isinstance(tensors, dict) else []):
        native.reach_file(tensor)


@functools.cache
def hook_safetensors(module: ModuleType) -> None:
    for name in ("save", "save_file"):
        before(module, name, _on_save_tensors)


@as_hook
def _on_send(tensor: torch.Tensor) -> None:
    native.send(*handles_of([tensor]))


def _send(reduce: Callable[[torch.Tensor], Any], tensor: torch.Tensor) -> Any:
    _on_send(tensor)
    return reduce(tensor)


@functools.cache
def _install() -> None:
    torch_folder = os.path.dirname(torch.__file__)
    _core.describe_stack(
        framework_folders=[torch_folder, os.path.dirname(tensorblame.__file__)],
        standard_library=sysconfig.get_path("stdlib"),
        is_spawned="--multiprocessing-fork" in sys.orig_argv,
        module_call=torch.nn.Module._wrapped_call_impl.__code__,
        backward_call=torch.autograd.graph._engine_run_backward.__code__,
    )
    before(torch.autograd.graph, "_engine_run_backward", _on_backward)
    after(torch.autograd.graph, "_engine_run_backward", watching.after_backward)
    vars(torch.autograd)["_engine_run_backward"] = torch.autograd.graph._engine_run_backward
    before(torch.cuda.CUDAGraph, "capture_begin", lambda *_, **__: native.drain())
    before(torch.cuda.CUDAGraph, "replay", lambda *_: native.replay_cuda_graph())
    before(torch.Tensor, "__dlpack__", _on_dlpack)
    before(torch.amp.GradScaler, "scale", _on_scale)
    # torch.save asks each registered package about each storage, and moves on at None.
    torch.serialization.register_package(0, as_hook(_on_save), lambda *_: None)
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for tensor_type in (torch.Tensor, torch.nn.Parameter):
        if tensor_type in reducers:
            ForkingPickler.register(tensor_type, functools.partial(_send, reducers[tensor_type]))
    steps.install()
    distributed.install()
    when_imported("torch._inductor.output_code", regions.install)


def attach() -> None:
    _install()
    _core.describe_modules(torch.nn.Module, native.name_tensor_address)
    native.attach()
    distributed.attach()
    if _core.is_watching():
        watching.attach()


def before_finishing() -> None:
    steps.before_finishing()


def detach() -> None:
    native.detach()
    watching.detach()
