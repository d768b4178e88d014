"""Tells the adapter about results and steps, which the dispatcher does not know of.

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
from torch._compile import _disable_dynamo
from torch.multiprocessing.reductions import reduce_tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

import tensorblame
from tensorblame import _core
from tensorblame._imports import when_imported
from tensorblame._torch import native, watching
from tensorblame._torch.native import array_of, handles_of


def _before(owner: object, name: str, hook: Callable[..., None]) -> None:
    """Call `hook` with the arguments of each call of `owner.name`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and _core.is_recording():
            hook(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, hooked)


def _on_backward(t_outputs: Sequence[object], *_: object, **__: object) -> None:
    for loss in handles_of(t_outputs):
        native.reach_loss(loss)


def _on_optimizer(*_: object, **__: object) -> None:
    native.expect_steps()
    watching.leave_gradients_to_optimizer()


def _on_scale(scaler: torch.amp.GradScaler, *_: object, **__: object) -> None:
    if scaler.is_enabled():
        native.expect_scaled_gradients()


def _check_update(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            for key, tensor in [
                (None, parameter.grad),
                *optimizer.state.get(parameter, {}).items(),
            ]:
                if len(pair := handles_of([parameter, tensor])) == 2:
                    native.check_update(*pair, None if key is None else str(key).encode())


def _complete_step(optimizer: torch.optim.Optimizer) -> None:
    watching.leave_gradients_to_optimizer()
    needs_checking = native.step_needs_checking()
    # A GradScaler leaves it to a fused optimizer to skip the step.
    found_inf = getattr(optimizer, "found_inf", None)
    if needs_checking and found_inf is not None and found_inf.item():
        return
    if needs_checking:
        _check_update(optimizer)
    parameters = handles_of(p for group in optimizer.param_groups for p in group["params"])
    native.complete_step(array_of(parameters), len(parameters))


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
        _before(module, name, _on_save_tensors)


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
    _before(torch.autograd, "_engine_run_backward", _on_backward)
    _before(torch.cuda.CUDAGraph, "capture_begin", lambda *_, **__: native.drain())
    _before(
        torch.cuda.CUDAGraph, "replay", lambda *_: _core.note_unobserved("replays of CUDA graphs")
    )
    _before(torch.amp.GradScaler, "scale", _on_scale)
    _before(torch.optim.Optimizer, "__init__", _on_optimizer)
    register_optimizer_step_post_hook(_after_step)
    # torch.save asks each registered package about each storage, and moves on at None.
    torch.serialization.register_package(0, _on_save, lambda *_: None)
    for tensor_type in (torch.Tensor, torch.nn.Parameter):
        ForkingPickler.register(tensor_type, _send)
    when_imported("torch._inductor.output_code", _hook_inductor)


def attach() -> None:
    _install()
    _core.describe_modules(torch.nn.Module, native.name_tensor_address)
    native.attach()
    if _core.is_watching():
        watching.attach()


def detach() -> None:
    native.detach()
    watching.detach()
