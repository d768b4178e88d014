"""Runs code when the program imports a module, without importing it any earlier."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from tensorblame import _core
from tensorblame._guard import guarded

if TYPE_CHECKING:
    from importlib.abc import Loader

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def _notify_after_loading(loader: Loader) -> None:
    execute = loader.exec_module

    def execute_and_notify(module: ModuleType) -> None:
        execute(module)
        for callback in _waiting.pop(module.__name__, []):
            callback(module)

    loader.exec_module = execute_and_notify  # type: ignore[method-assign]


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = (x for x in sys.meta_path if x is not cls and hasattr(x, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            guarded(_notify_after_loading, name, _core.Missed.work)(spec.loader)
        return spec


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    callback = guarded(callback, name, _core.Missed.work)
    if (module := sys.modules.get(name)) is not None:
        callback(module)
        return
    _waiting.setdefault(name, []).append(callback)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
