"""Puts our hooks around PyTorch's own Python functions."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tensorblame import _core


def _call(hook: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if not torch.compiler.is_dynamo_compiling() and _core.is_recording():
        try:
            hook(*args, **kwargs)
        except Exception as error:  # Whatever went wrong, the program itself must still run.
            _core.note_unobserved(f"a call into PyTorch ({type(error).__name__}: {error})")


def before(owner: object, name: str, hook: Callable[..., None]) -> None:
    """Call `hook` with the arguments of each call of `owner.name`, as that starts."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        _call(hook, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, hooked)


def after(owner: object, name: str, hook: Callable[..., None]) -> None:
    """The same once it has returned, with its result first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        _call(hook, result, *args, **kwargs)
        return result

    setattr(owner, name, hooked)
