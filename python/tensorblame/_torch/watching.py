"""Hooks that cost some Python on every module call, and so are on only while there are rules."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from tensorblame import _core
from tensorblame._torch import native

_hooks: list[RemovableHandle] = []
_leaves: dict[int, torch.Tensor] = {}
_has_optimizer = False


def _tensors_in(output: object) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, Mapping | tuple | list):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors_in(part)


def _observe_gradients() -> None:
    handles = native.handles_of(_leaves.values())
    native.observe_gradients(native.array_of(handles), len(handles))
    _leaves.clear()


def _on_gradient(parameter: torch.Tensor) -> None:
    if _has_optimizer:
        return
    if not _leaves:
        torch.autograd.Variable._execution_engine.queue_callback(_observe_gradients)
    _leaves[id(parameter)] = parameter


def _on_forward(module: torch.nn.Module, _: Sequence[Any], output: object) -> None:
    if torch.compiler.is_compiling() or not _core.is_watching():
        return
    name = _core.module_name(module)
    for slot, tensor in enumerate(native.handles_of(_tensors_in(output))):
        label = f"{name}.{slot}" if slot else name
        native.observe_output(tensor, label.encode(), type(module).__name__.encode())
    if _has_optimizer:
        return
    for parameter in module.parameters(recurse=False):
        hooks = parameter._post_accumulate_grad_hooks or {}
        if parameter.requires_grad and parameter.is_leaf and _on_gradient not in hooks.values():
            _hooks.append(parameter.register_post_accumulate_grad_hook(_on_gradient))  # type: ignore[no-untyped-call]


def leave_gradients_to_optimizer() -> None:
    """Its step sees them accumulated and unscaled. Without one, they are seen after backward."""
    global _has_optimizer
    _has_optimizer = True


def attach() -> None:
    _core.expect_named_outputs()
    if not _hooks:
        _hooks.append(torch.nn.modules.module.register_module_forward_hook(_on_forward))


def detach() -> None:
    global _has_optimizer
    _has_optimizer = False
    while _hooks:
        _hooks.pop().remove()
