"""Comparing two sources."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from tensorblame import _core


def diff(
    reference: str | os.PathLike[str],
    candidate: str | os.PathLike[str],
    *,
    map: Mapping[str, str] | None = None,
    exact: bool = False,
    precision: str = "",
    max_abs: float | None = None,
    mean_abs: float | None = None,
    tolerances: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Return what `tensorblame diff --json` prints. The keywords are that command's options."""
    import json  # Not at the top: this package is imported as every recorded Python starts.

    pairs = list((map or {}).items())
    result: dict[str, Any] = json.loads(
        _core.diff_json(
            reference,
            candidate,
            pairs,
            exact,
            precision,
            max_abs,
            mean_abs,
            tolerances,
            sys.executable,
        )
    )
    return result
