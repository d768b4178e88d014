"""Records each run of a graph that Inductor has compiled, as one op."""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from tensorblame import _core
from tensorblame._guard import guarded
from tensorblame._torch import native, steps
from tensorblame._torch.native import array_of, handles_of
from tensorblame._torch.wrapping import as_hook, transparent

_Entered = tuple[int | None, list[int]]


@as_hook
def _enter(graph: Any, inputs: Sequence[object]) -> _Entered:
    mutated = handles_of(inputs[i] for i in graph.mutated_input_idxs if i < len(inputs))
    read = handles_of(x for i, x in enumerate(inputs) if i not in graph.mutated_input_idxs)
    region = native.enter_region(array_of(read + mutated), len(read + mutated), len(mutated))
    return region, mutated


def _leave(entered: _Entered, outputs: object) -> None:
    """It runs even if the recording has ended, since the thread is muted until it does."""
    region, mutated = entered
    written = handles_of(outputs if isinstance(outputs, list | tuple) else [outputs])
    native.leave_region(region, array_of(written), len(written), outputs is None)
    if outputs is not None:
        _after_region(mutated)


_after_region = as_hook(steps.after_region)


def install(module: ModuleType) -> None:
    run_graph = module.CompiledFxGraph.__call__
    leave = guarded(_leave, "a compiled region", _core.Missed.work)

    @functools.wraps(run_graph)
    @transparent
    def run_region(graph: Any, inputs: Sequence[object], *args: Any, **kwargs: Any) -> Any:
        entered, outputs = _enter(graph, inputs), None
        try:
            outputs = run_graph(graph, inputs, *args, **kwargs)
        finally:
            if entered is not None:
                leave(entered, outputs)
        return outputs

    module.CompiledFxGraph.__call__ = run_region
