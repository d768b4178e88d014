"""The breakpoint of `tensorblame run --break`."""

import builtins
import pdb
import sys
from types import FrameType
from typing import Any

from tensorblame._core import Hit, Tensor


def _as_torch(tensor: Tensor) -> Any:
    torch = sys.modules["torch"]
    dtype = getattr(torch, tensor.dtype)
    if not tensor.size:
        return torch.empty(tensor.shape, dtype=dtype)
    return torch.frombuffer(bytearray(tensor.tobytes()), dtype=dtype).view(tensor.shape)


def _frame_at(file: str, line: int) -> FrameType:
    innermost = sys._getframe(2)
    frame: FrameType | None = innermost
    while frame and (frame.f_code.co_filename, frame.f_lineno) != (file, line):
        frame = frame.f_back
    if frame:
        return frame
    # In backward the forward line has returned, so the nearest line of the same file will do.
    frame = innermost
    while frame and frame.f_code.co_filename != file:
        frame = frame.f_back
    return frame or innermost


def pause(file: str, line: int, tensors: dict[str, Tensor]) -> bool:
    """Return False if the user quit."""
    frame = _frame_at(file, line)
    offending = {name: _as_torch(tensor) for name, tensor in tensors.items()}
    print(f"`offending` is a dict of the tensors here: {', '.join(offending)}", file=sys.stderr)
    vars(builtins)["offending"] = offending
    debugger = pdb.Pdb()
    debugger.reset()
    try:
        debugger.interaction(frame, None)
    finally:
        del vars(builtins)["offending"]
    if debugger.quitting:
        return False
    # After `next`, `step` or a new breakpoint, pdb needs to follow the program again.
    if debugger.stoplineno != -1 or debugger.breaks:
        caller: FrameType | None = frame
        while caller:
            caller.f_trace = debugger.trace_dispatch
            debugger.botframe, caller = caller, caller.f_back
        sys.settrace(debugger.trace_dispatch)
    return True


def pause_at_hit(hit: Hit) -> None:
    print(f"tensorblame: {hit}", file=sys.stderr)
    pdb.Pdb().set_trace(_frame_at(hit.file, hit.line))
