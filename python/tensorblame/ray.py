"""`stats` and `check`, spread over a Ray cluster. Every node must see the source at one path."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ray

from tensorblame import _core

Result = TypeVar("Result")


def _stats_of_part(path: Path, index: int, parts: int) -> str:
    return _core.stats_of_part(path, index, parts)


def _check_part(path: Path, index: int, parts: int, rules: list[str]) -> bytes:
    return _core.check_part(path, index, parts, rules)


def _spread(
    task: Callable[..., Result], path: Path, parts: int | None, *rest: object
) -> list[Result]:
    if not ray.is_initialized():
        ray.init()
    count = int(ray.cluster_resources()["CPU"]) if parts is None else parts
    used = _core.count_parts(path, count)
    remote: Any = ray.remote(task)
    results: list[Result] = ray.get([remote.remote(path, i, count, *rest) for i in range(used)])
    return results


def stats(source: str | os.PathLike[str], *, parts: int | None = None) -> dict[str, Any]:
    """Return what `tensorblame stats --json` prints. `parts` is by default the number of CPUs."""
    results = [json.loads(x) for x in _spread(_stats_of_part, Path(source).resolve(), parts)]
    return {key: [row for result in results for row in result[key]] for key in results[0]}


def check(source: str | os.PathLike[str], *rules: str, parts: int | None = None) -> dict[str, Any]:
    """Return what `tensorblame check --json` prints."""
    results = _spread(_check_part, Path(source).resolve(), parts, list(rules))
    merged: dict[str, Any] = json.loads(_core.merge_checks(results))
    return merged
