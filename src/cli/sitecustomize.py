"""Put on PYTHONPATH by `tensorblame run`. It starts recording, or says why this Python cannot."""

from __future__ import annotations

import contextlib
import os
import sys


class _TorchImportWatcher:
    """Speaks up only if torch is imported, since a run may start Pythons that have no tensors."""

    def __init__(self, error: Exception) -> None:
        self._error: Exception | None = error

    def find_spec(self, name: str, *_: object) -> None:
        if name != "torch" or self._error is None:
            return
        error, self._error = self._error, None
        problem = (
            f"{sys.executable}, which cannot import tensorblame ({error}). "
            f"Install it there: {sys.executable} -m pip install tensorblame"
        )
        if sys.stderr is not None:
            with contextlib.suppress(OSError, ValueError):
                print(f"tensorblame: not recording {problem}", file=sys.stderr)
        notice = os.path.join(_HERE, os.pardir, os.pardir, f"notice-{os.getpid()}")
        with contextlib.suppress(OSError), open(notice, "x", errors="backslashreplace") as file:
            file.write(problem)


def _run_the_programs_own() -> None:
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_HERE = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _HERE]
try:
    __import__("tensorblame._startup")
except Exception as missing:
    sys.meta_path.insert(0, _TorchImportWatcher(missing))
_run_the_programs_own()
