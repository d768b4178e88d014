"""The functions of adapters/torch/entry_points.cpp."""

import ctypes
from collections.abc import Iterable
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import torch

from tensorblame._torch.build import built_adapter

with built_adapter() as _path:
    _library = ctypes.PyDLL(str(_path))

_PLAIN = (torch.nn.Parameter, torch.Tensor)


def handles_of(values: Iterable[object]) -> list[int]:
    """Of those values that are tensors. A DTensor's is that of its local shard."""
    with torch._C.DisableTorchFunction():
        return [
            x._cdata if type(x) in _PLAIN else getattr(x, "_local_tensor", x)._cdata
            for x in values
            if isinstance(x, torch.Tensor)
        ]


def array_of(handles: list[int]) -> "ctypes.Array[c_void_p]":
    return (c_void_p * len(handles))(*handles)


def _function(name: str, *parameters: Any, returns: Any = None) -> Any:
    function = _library[f"tensorblame_{name}"]
    function.argtypes, function.restype = parameters, returns
    return function


attach = _function("attach")
detach = _function("detach")
name_tensor_address = ctypes.cast(_function("name_tensor"), c_void_p).value or 0
reach_loss = _function("reach_loss", c_void_p)
observe_loss = _function("observe_loss", c_void_p)
declare_replica = _function("declare_replica", c_void_p, c_int)
reach_file = _function("reach_file", c_void_p)
save_storage = _function("save_storage", c_void_p)
send = _function("send", c_void_p)
drain = _function("drain")
replay_cuda_graph = _function("replay_cuda_graph")
is_in_optimizer_step = _function("is_in_optimizer_step", returns=c_bool)
expect_steps = _function("expect_steps")
expect_scaled_gradients = _function("expect_scaled_gradients")
step_needs_checking = _function("step_needs_checking", returns=c_bool)
check_update = _function("check_update", c_void_p, c_void_p, c_char_p)
complete_step = _function("complete_step", POINTER(c_void_p), POINTER(c_void_p), c_size_t)
check_parameters = _function("check_parameters", POINTER(c_void_p), c_size_t)
observe_output = _function("observe_output", c_void_p, c_char_p, c_char_p)
observe_gradients = _function("observe_gradients", POINTER(c_void_p), c_size_t)
enter_region = _function("enter_region", POINTER(c_void_p), c_size_t, c_size_t, returns=c_void_p)
leave_region = _function("leave_region", c_void_p, POINTER(c_void_p), c_size_t, c_bool)
