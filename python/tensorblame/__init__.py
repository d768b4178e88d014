"""A numerical debugger for tensor programs."""

from tensorblame._core import Error, Summary, summarize, version
from tensorblame._record import Recording, record, why

__version__ = version()
__all__ = ["Error", "Recording", "Summary", "record", "summarize", "why"]
