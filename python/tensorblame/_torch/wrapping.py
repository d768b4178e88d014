"""Puts our hooks around PyTorch's own Python functions, where the program cannot notice them.

torch.compile meets a hook in two ways. It may trace into one, and then the hook does nothing, so
that the graph is the one that it would have been. Or the hook is called for real from a function
that it is compiling, and then it must not take the hook's frames for more code to compile.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.compiler import is_dynamo_compiling

from tensorblame import _core
from tensorblame._guard import guarded

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _keep_from_compiler(function: Callable[..., Any], callees: _FrameAction) -> None:
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(_FrameAction.SKIP, callees))


def transparent(function: _Function) -> _Function:
    """For a function of ours that calls the program's: it is never compiled, and those may be."""
    _keep_from_compiler(function, callees=_FrameAction.DEFAULT)
    return function


def as_hook(body: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that the program can call. It runs `body` only while recording."""
    run = guarded(body, "a call into PyTorch")

    def hook(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not _core.is_recording():
            return None
        with torch._C.DisableTorchFunction():
            return run(*args, **kwargs)

    _keep_from_compiler(hook, callees=_FrameAction.SKIP)
    return hook


def before(owner: object, name: str, body: Callable[..., None]) -> None:
    """Call `body` with the arguments of each call of `owner.name`, as that starts."""
    original, hook = getattr(owner, name), as_hook(body)

    @functools.wraps(original)
    @transparent
    def hooked(*args: Any, **kwargs: Any) -> Any:
        hook(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, hooked)


def after(owner: object, name: str, body: Callable[..., None]) -> None:
    """The same once it has returned, with its result first."""
    original, hook = getattr(owner, name), as_hook(body)

    @functools.wraps(original)
    @transparent
    def hooked(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        hook(result, *args, **kwargs)
        return result

    setattr(owner, name, hooked)
