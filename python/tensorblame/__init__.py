"""A numerical debugger for tensor programs."""

from tensorblame._core import Error, Summary, __version__, summarize
from tensorblame._record import Recording, record, why

__all__ = ["Error", "Recording", "Summary", "__version__", "record", "summarize", "why"]
