"""Attaches an adapter to each runtime that the program uses, for as long as it is recorded."""

from __future__ import annotations

import atexit
import os
import sys
from types import ModuleType

from tensorblame import _core
from tensorblame._guard import is_the_programs_own
from tensorblame._imports import when_imported

_TORCH_HOOKS = "tensorblame._torch.hooks"


def _attach_torch(_: ModuleType) -> None:
    if not _core.is_recording():
        return
    try:
        from tensorblame._torch import hooks

        hooks.attach()
    except Exception as error:
        if is_the_programs_own(error):
            raise
        _core.say(f"not recording PyTorch: {error}")
        if trace := os.environ.get("TENSORBLAME_TRACE"):
            _core.leave_notice(trace, "PyTorch: " + str(error).partition("\n")[0])


def _attach_safetensors(module: ModuleType) -> None:
    if hooks := sys.modules.get(_TORCH_HOOKS):
        hooks.hook_safetensors(module)


def _attach_onnxruntime(module: ModuleType) -> None:
    from tensorblame import _onnxruntime

    _onnxruntime.attach(module)


def before_finishing() -> None:
    if hooks := sys.modules.get(_TORCH_HOOKS):
        hooks.before_finishing()


def _finish_all() -> None:
    before_finishing()
    _core.finish_all()


def attach() -> None:
    # Python frees the frames of daemon threads as it exits, and they may still be running ops.
    atexit.unregister(_finish_all)
    atexit.register(_finish_all)
    when_imported("torch", _attach_torch)
    when_imported("onnxruntime", _attach_onnxruntime)
    # Asked for here, because this may be the very module that first imports torch.
    when_imported("safetensors.torch", _attach_safetensors)


def detach_if_idle() -> None:
    hooks = sys.modules.get(_TORCH_HOOKS)
    if hooks is not None and not _core.is_recording():
        hooks.detach()
