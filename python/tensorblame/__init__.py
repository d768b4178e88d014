"""A numerical debugger for tensor programs."""

from tensorblame._core import (
    Breakpoint,
    Debugger,
    Difference,
    Error,
    Hit,
    Item,
    NumericsError,
    OpTrace,
    Source,
    Summary,
    Tensor,
    check_numerics,
    compare,
    health,
    open,
    summarize,
    version,
)
from tensorblame._diff import diff
from tensorblame._display import Report
from tensorblame._record import Recording, record, why

__version__ = version()
__all__ = [
    "Breakpoint",
    "Debugger",
    "Difference",
    "Error",
    "Hit",
    "Item",
    "NumericsError",
    "OpTrace",
    "Recording",
    "Report",
    "Source",
    "Summary",
    "Tensor",
    "check_numerics",
    "compare",
    "diff",
    "health",
    "open",
    "record",
    "summarize",
    "why",
]
