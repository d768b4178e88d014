"""Tells the adapter about results and steps, which the dispatcher does not know of.

Each hook is installed once and stays. Between recordings it returns at once.
"""

import functools
import os
import sys
import sysconfig
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.multiprocessing.reductions import reduce_tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

import tensorblame
from tensorblame import _core
from tensorblame._imports import when_imported
from tensorblame._torch import distributed, native, watching
from tensorblame._torch.native import array_of, handles_of
from tensorblame._torch.wrapping import before

_loss_was_scaled = False
_last_looks: weakref.WeakKeyDictionary[object, Callable[[], object]] = weakref.WeakKeyDictionary()


def _on_backward(t_outputs: Sequence[object], *_: object, **__: object) -> None:
    global _loss_was_scaled
    for loss in handles_of(t_outputs):
        native.reach_loss(loss)
        if not _loss_was_scaled:
            native.observe_loss(loss)
    _loss_was_scaled = False


def _on_optimizer(*_: object, **__: object) -> None:
    native.expect_steps()
    watching.leave_gradients_to_optimizer()


def _on_scale(scaler: torch.amp.GradScaler, outputs: object) -> None:
    global _loss_was_scaled
    if scaler.is_enabled():
        native.expect_scaled_gradients()
        for loss in handles_of([outputs]):
            native.observe_loss(loss)
            _loss_was_scaled = True


def _check_update(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            for key, tensor in [
                (None, parameter.grad),
                *optimizer.state.get(parameter, {}).items(),
            ]:
                if len(pair := handles_of([parameter, tensor])) == 2:
                    native.check_update(*pair, None if key is None else str(key).encode())


def _check_parameters(parameters: list[torch.Tensor]) -> None:
    handles = handles_of(parameters)
    native.check_parameters(array_of(handles), len(handles))


def before_finishing() -> None:
    while _last_looks:
        _last_looks.popitem()[1]()


def _complete_step(optimizer: torch.optim.Optimizer) -> None:
    watching.leave_gradients_to_optimizer()
    needs_checking = native.step_needs_checking()
    # A GradScaler leaves it to a fused optimizer to skip the step.
    found_inf = getattr(optimizer, "found_inf", None)
    if needs_checking and found_inf is not None and found_inf.item():
        return
    if needs_checking:
        _check_update(optimizer)
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    gradients = distributed.local_gradients(optimizer, parameters)
    handles = handles_of(parameters)
    native.complete_step(array_of(handles), gradients and array_of(gradients), len(handles))
    if _core.is_skipping() and optimizer not in _last_looks:
        _last_looks[optimizer] = weakref.finalize(optimizer, _check_parameters, parameters)


# A compiled step would otherwise trace into the hook.
@_disable_dynamo
def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if _core.is_recording():
        _complete_step(optimizer)


def _on_save(storage: Any) -> None:
    native.save_storage(storage._cdata)


def _on_save_tensors(tensors: object = None, *_: object, **__: object) -> None:
    for tensor in handles_of(tensors.values() if isinstance(tensors, dict) else []):
        native.reach_file(tensor)


@functools.cache
def hook_safetensors(module: ModuleType) -> None:
    for name in ("save", "save_file"):
        before(module, name, _on_save_tensors)


def _send(tensor: torch.Tensor) -> Any:
    native.send(*handles_of([tensor]))
    return reduce_tensor(tensor)  # type: ignore[no-untyped-call]


def _hook_inductor(module: ModuleType) -> None:
    run_graph = module.CompiledFxGraph.__call__

    @functools.wraps(run_graph)
    def run_region(graph: Any, inputs: Sequence[object]) -> Any:
        if not _core.is_recording():
            return run_graph(graph, inputs)
        mutated = handles_of(inputs[i] for i in graph.mutated_input_idxs if i < len(inputs))
        read = handles_of(x for i, x in enumerate(inputs) if i not in graph.mutated_input_idxs)
        region = native.enter_region(array_of(read + mutated), len(read + mutated), len(mutated))
        outputs = None
        try:
            outputs = run_graph(graph, inputs)
        finally:
            written = handles_of(outputs or [])
            native.leave_region(region, array_of(written), len(written), outputs is None)
        return outputs

    module.CompiledFxGraph.__call__ = run_region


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
    before(torch.autograd, "_engine_run_backward", _on_backward)
    before(torch.cuda.CUDAGraph, "capture_begin", lambda *_, **__: native.drain())
    before(
        torch.cuda.CUDAGraph, "replay", lambda *_: _core.note_unobserved("replays of CUDA graphs")
    )
    before(torch.amp.GradScaler, "scale", _on_scale)
    before(torch.optim.Optimizer, "__init__", _on_optimizer)
    register_optimizer_step_post_hook(_after_step)
    # torch.save asks each registered package about each storage, and moves on at None.
    torch.serialization.register_package(0, _on_save, lambda *_: None)
    for tensor_type in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(tensor_type, _send)
    distributed.install()
    when_imported("torch._inductor.output_code", _hook_inductor)


def attach() -> None:
    _install()
    _core.describe_modules(torch.nn.Module, native.name_tensor_address)
    native.attach()
    distributed.attach()
    if _core.is_watching():
        watching.attach()


def detach() -> None:
    native.detach()
    watching.detach()
