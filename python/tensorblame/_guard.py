"""Keeps our own failures away from the program that is being recorded."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

from tensorblame import _core

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _is_signal_handler(frame: FrameType) -> bool:
    """A handler is given the frame that it interrupts, which is also its caller."""
    values = list(frame.f_locals.values())
    values += [part for value in values if type(value) is tuple for part in value]
    return frame.f_back is not None and any(value is frame.f_back for value in values)


def is_the_programs_own(error: Exception) -> bool:
    """The program's signal handlers run inside our code too, and may raise, as for a timeout."""
    entry = error.__traceback__
    while entry is not None and not _is_signal_handler(entry.tb_frame):
        entry = entry.tb_next
    return entry is not None


def guarded(
    hook: Callable[_Arguments, _Result], what: str, missed: _core.Missed = _core.Missed.detail
) -> Callable[_Arguments, _Result | None]:
    """If `hook` fails, the program goes on, and the trace lists `what` as not observed."""

    @functools.wraps(hook)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result | None:
        try:
            return hook(*args, **kwargs)
        except Exception as error:
            if is_the_programs_own(error):
                raise
            _core.note_unobserved(f"{what} ({type(error).__name__}: {str(error)[:300]})", missed)
            return None

    return call
