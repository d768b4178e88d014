"""Shows modules' outputs to the rules. It costs some Python on each call, so is on only for them.

A global forward hook would do, but torch.compile and torch.export take another path when there is
one. So this uses the slot through which `Module.compile` redirects a module's calls, which the
compiler does not look at.
"""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from tensorblame import _core
from tensorblame._torch import native
from tensorblame._torch.wrapping import as_hook, transparent

_MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__

_parameters_used: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
_has_run_backward = False
_has_optimizer = False


def _tensors_in(output: object) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, Mapping | tuple | list):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors_in(part)


@as_hook
def _on_forward(module: torch.nn.Module, output: object) -> None:
    global _has_run_backward
    if torch.compiler.is_compiling() or not _core.is_watching():
        return
    name = _core.module_name(module)
    for slot, tensor in enumerate(native.handles_of(_tensors_in(output))):
        label = f"{name}.{slot}" if slot else name
        native.observe_output(tensor, label.encode(), type(module).__name__.encode())
    if _has_optimizer:
        return
    if _has_run_backward:
        _parameters_used.clear()
        _has_run_backward = False
    _parameters_used.update((id(x), x) for x in module._parameters.values() if x is not None)


@transparent
def _call_and_observe(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    output = module._call_impl(*args, **kwargs)  # type: ignore[no-untyped-call]
    _on_forward(module, output)
    return output


class _Redirect:
    """Libraries read the slot to learn whether a module is compiled, and for them it stays None."""

    @transparent
    def __get__(self, module: object, owner: object = None) -> Callable[..., Any] | None:
        if is_dynamo_compiling() or sys._getframe(1).f_code is not _MODULE_CALL:
            return None
        return MethodType(_call_and_observe, module)


def after_backward(*_: object, accumulate_grad: bool = False, **__: object) -> None:
    global _has_run_backward
    # Checkpointing calls backward from inside the real one.
    is_outermost = torch._C._current_autograd_node() is None
    if _parameters_used and accumulate_grad and is_outermost and not _has_optimizer:
        handles = native.handles_of(_parameters_used.values())
        native.observe_gradients(native.array_of(handles), len(handles))
        _has_run_backward = True


def leave_gradients_to_optimizer() -> None:
    """Its step sees them accumulated and unscaled. Without one, they are seen after backward."""
    global _has_optimizer
    _has_optimizer = True


def attach() -> None:
    _core.expect_named_outputs()
    torch.nn.Module._compiled_call_impl = _Redirect()  # type: ignore[assignment]


def detach() -> None:
    global _has_optimizer
    _has_optimizer = False
    _parameters_used.clear()
    torch.nn.Module._compiled_call_impl = None
