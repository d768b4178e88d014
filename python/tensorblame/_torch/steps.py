"""Tells the adapter when an optimizer has taken a step, and what that step applied.

PyTorch's hook after a step says so, unless torch.compile has traced it away. Then the end of the
call to `step` does. If that call was traced away too, the compiled region that updates the
optimizer's last parameter does.
"""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from tensorblame import _core
from tensorblame._torch import distributed, native, watching
from tensorblame._torch.native import array_of, handles_of
from tensorblame._torch.wrapping import after, as_hook, transparent

# By id, since an optimizer need not be hashable.
_optimizers: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
_in_uncounted_call: set[int] = set()
_stepped_since_backward: set[int] = set()
_last_looks: dict[int, Callable[[], object]] = {}


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _state_of(optimizer: Optimizer, parameter: torch.Tensor) -> Iterator[tuple[object, object]]:
    """PyTorch's optimizers keep a dict for each parameter, and others a list or one tensor."""
    state = optimizer.state.get(parameter)
    if isinstance(state, Mapping):
        yield from state.items()
    elif isinstance(state, list | tuple):
        yield from enumerate(state)
    else:
        yield "state", state


def _check_update(optimizer: Optimizer) -> None:
    for parameter in _parameters_of(optimizer):
        for key, tensor in [(None, parameter.grad), *_state_of(optimizer, parameter)]:
            if len(pair := handles_of([parameter, tensor])) == 2:
                native.check_update(*pair, None if key is None else str(key).encode())


@as_hook
def _check_parameters(key: int, parameters: list[torch.Tensor]) -> None:
    _last_looks.pop(key, None)
    handles = handles_of(parameters)
    native.check_parameters(array_of(handles), len(handles))


def before_finishing() -> None:
    while _last_looks:
        _last_looks.popitem()[1]()


def _complete_step(optimizer: Optimizer, *_: object) -> None:
    if id(optimizer) not in _optimizers:  # It was made before the recording began.
        _note_optimizer(optimizer)
    _in_uncounted_call.discard(id(optimizer))
    _stepped_since_backward.add(id(optimizer))
    needs_checking = native.step_needs_checking()
    # A GradScaler leaves it to a fused optimizer to skip the step.
    found_inf = getattr(optimizer, "found_inf", None)
    if needs_checking and found_inf is not None and found_inf.item():
        return
    if needs_checking:
        _check_update(optimizer)
    parameters = _parameters_of(optimizer)
    gradients = distributed.local_gradients(optimizer, parameters)
    handles = handles_of(parameters)
    native.complete_step(array_of(handles), gradients and array_of(gradients), len(handles))
    if _core.is_skipping() and (key := id(optimizer)) not in _last_looks:
        _last_looks[key] = weakref.finalize(optimizer, _check_parameters, key, parameters)


@as_hook
def _begin_call(optimizer: Optimizer) -> None:
    _in_uncounted_call.add(id(optimizer))


@as_hook
def _end_call(optimizer: Optimizer, has_returned: bool) -> None:
    if has_returned and id(optimizer) in _in_uncounted_call and not native.is_in_optimizer_step():
        _complete_step(optimizer)
    _in_uncounted_call.discard(id(optimizer))


def _follow_calls(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    @transparent
    def followed(optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return step(optimizer, *args, **kwargs)
        _begin_call(optimizer)
        has_returned = False
        try:
            result = step(optimizer, *args, **kwargs)
            has_returned = True
        finally:
            _end_call(optimizer, has_returned)
        return result

    vars(followed)["_tensorblame_follows"] = True
    return followed


def _note_optimizer(optimizer: Optimizer) -> None:
    _optimizers[id(optimizer)] = optimizer
    native.expect_steps()
    watching.leave_gradients_to_optimizer()
    kind = type(optimizer)
    if not hasattr(kind.step, "_tensorblame_follows"):
        kind.step = _follow_calls(kind.step)  # type: ignore[method-assign]


def after_region(mutated: list[int]) -> None:
    if not mutated or _in_uncounted_call or native.is_in_optimizer_step():
        return
    for key, optimizer in list(_optimizers.items()):
        trained = (x for x in reversed(_parameters_of(optimizer)) if x.grad is not None)
        last = handles_of([next(trained, None)])
        if last and last[0] in mutated:
            # A later region that changes the weights only constrains them, as by clipping.
            if key not in _stepped_since_backward:
                _complete_step(optimizer)
            return


def on_backward() -> None:
    _stepped_since_backward.clear()


def install() -> None:
    after(Optimizer, "__init__", lambda _, optimizer, *__, **___: _note_optimizer(optimizer))
    register_optimizer_step_post_hook(as_hook(_complete_step))
