"""Imported as Python starts under `tensorblame run`, by tensorblame.pth or by sitecustomize."""

from tensorblame import _adapters, _core

if _core.start_from_environment():
    _adapters.attach()
