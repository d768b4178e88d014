"""Comparing two sources."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any, cast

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
    """Return what `tensorblame diff --json` prints. The keywords are that command's options.

    Only the verdicts "identical" and "noise" are a pass. With "inconclusive", `doubts` says why.
    """
    pairs = list((map or {}).items())
    bounds = (max_abs, mean_abs, tolerances)
    result = _core.diff(reference, candidate, pairs, exact, precision, *bounds, sys.executable)
    return cast("dict[str, Any]", result)
