"""Recording from inside a program."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, cast

from tensorblame import _adapters, _core
from tensorblame._display import Report


def why(
    trace: str | os.PathLike[str] | None = None, *other_nodes: str | os.PathLike[str]
) -> dict[str, Any]:
    """Return what `tensorblame why --json` prints, by default for the latest run."""
    return _core.why([] if trace is None else [trace, *other_nodes])


class Recording:
    """The context manager that `record` returns."""

    def __init__(self, launch: Callable[[], _core.Launch]) -> None:
        self._start = launch
        self._launch: _core.Launch | None = None
        self._outer_environment: dict[str, str | None] = {}
        self._pid = os.getpid()

    @property
    def path(self) -> os.PathLike[str]:
        """The trace's folder."""
        if self._launch is None:
            raise _core.Error("the recording has not started: use it in a `with` statement")
        return self._launch.trace

    def why(self) -> dict[str, Any]:
        """Return the verdict so far."""
        return why(self.path)

    def _repr_html_(self) -> str | None:
        return None if self._launch is None else cast(Report, self.why())._repr_html_()

    def flush(self) -> None:
        """Return once all that has been recorded so far is on the disk."""
        _core.flush()

    def __enter__(self) -> Recording:
        self._launch = self._start()
        # Processes that start inside the block are recorded too.
        for name, value in self._launch.environment:
            self._outer_environment[name] = os.environ.get(name)
            os.environ[name] = os.fsdecode(value)
        try:
            _adapters.attach()
        except BaseException as error:  # Ctrl-C while the adapter builds.
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._launch is None or os.getpid() != self._pid:
            return
        for name, value in self._outer_environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        try:
            _adapters.before_finishing()
            self._launch.finish(failed=error_type is not None)
        finally:
            _adapters.detach_if_idle()


def record(
    path: str | os.PathLike[str] | None = None,
    *,
    watch: str | Iterable[str] = (),
    stop: bool = False,
    level: str = "stats",
    keep: str | Iterable[str] = (),
    keep_op: str = "",
    keep_step: int | str = "",
    budget: int | None = None,
    last: int | None = None,
    every: int = 1,
    steps: int | str = "",
    append: bool = False,
) -> Recording:
    """Do for a `with` block what `tensorblame run` does for a program.

    `path` is a new folder for the trace, by default one under ./.tensorblame. `watch` gives rules
    to check. With `stop`, the first fault or hit raises SystemExit. The rest are the options of
    `run`, with `budget` in bytes.
    """
    rules, names = ([texts] if isinstance(texts, str) else list(texts) for texts in (watch, keep))
    kept = (level, names, keep_op, str(keep_step))
    bounds = (budget, last, every, str(steps))
    return Recording(lambda: _core.Launch(path, stop, rules, sys.orig_argv, *kept, *bounds, append))
