"""Records ONNX Runtime, which has no hook for a node's output.

The program's session is left alone, so its results cannot change. Each run is repeated in a twin
session, with no optimisation and with every node's outputs among the graph's.
"""

import functools
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy

from tensorblame import _core
from tensorblame._guard import guarded

_NOT_FOR_TWIN = re.compile("(cuda|hip)_graph|graph_capture|cache|dump|ep_context|profiling", re.I)


def _numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {name: _as_array(value) for name, value in values.items()}
    return {
        name: array
        for name, array in arrays.items()
        if isinstance(array, numpy.ndarray) and array.dtype.kind in "biufc"
    }


def _as_array(value: Any) -> Any:
    return value.numpy() if hasattr(value, "is_tensor") and value.is_tensor() else value


def _options_by_provider(providers: Any, provider_options: Any) -> dict[str, Mapping[str, Any]]:
    """A session takes them as a second list, or each in a pair with its provider's name."""
    if providers and provider_options:
        return dict(zip(providers, provider_options, strict=True))
    return dict(provider for provider in providers or () if not isinstance(provider, str))


def _for_twin(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out those that fix the addresses of a run, or write over the program's own files."""
    return {key: value for key, value in options.items() if not _NOT_FOR_TWIN.search(key)}


class _Twin:
    def __init__(self, runtime: Any, session: Any, given: Mapping[str, Mapping[str, Any]]) -> None:
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = session.get_session_options().intra_op_num_threads
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if session._model_path:
            path = Path(session._model_path).absolute()
            model, self._graph = path.read_bytes(), _core.OnnxGraph(path)
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", os.fspath(path.parent)
            )
        else:
            model = session._model_bytes
            with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
                Path(file.name).write_bytes(model)
                self._graph = _core.OnnxGraph(file.name)
        self._session = runtime.InferenceSession.__new__(runtime.InferenceSession)
        providers = [(name, _for_twin(given.get(name, {}))) for name in session.get_providers()]
        _original["__init__"](
            self._session, model + self._graph.exposing_suffix(), options, providers
        )
        self._results = [output.name for output in session.get_outputs()]
        self._lock = threading.Lock()

    def record(self, inputs: Mapping[str, Any], results: Mapping[str, Any] | None) -> None:
        """Without `results`, the twin's own stand for what the program got."""
        if _core.is_skipping():
            _core.complete_step()
            return
        feed = {name: _as_array(value) for name, value in inputs.items()}
        names = [output.name for output in self._session.get_outputs()]
        outputs = dict(zip(names, _original["run"](self._session, names, feed), strict=True))
        given = {name: numpy.asarray(x) if isinstance(x, list) else x for name, x in feed.items()}
        if results is None:
            results = {name: outputs[name] for name in self._results}
        with self._lock:
            self._graph.record(_numbers(given | outputs), _numbers(results))


_original: dict[str, Callable[..., Any]] = {}
_twins: weakref.WeakKeyDictionary[Any, _Twin | None] = weakref.WeakKeyDictionary()
_provider_options: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_bound_inputs: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def _after(owner: type, name: str, hook: Callable[..., None]) -> None:
    """Call `hook` with the result and the arguments of each call of `owner.name`."""
    original = _original[name] = getattr(owner, name)
    hook = guarded(hook, "a session of ONNX Runtime", _core.Missed.work)

    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if _core.is_recording():
            hook(result, *args, **kwargs)
        return result

    setattr(owner, name, hooked)


@functools.cache
def attach(runtime: ModuleType) -> None:
    def twin_of(session: Any) -> _Twin | None:
        if session not in _twins:
            _twins[session] = None  # It stays so if the twin cannot be made.
            _twins[session] = _Twin(runtime, session, _provider_options.get(session, {}))
        return _twins[session]

    def on_providers(
        _: None, session: Any, providers: Any = None, provider_options: Any = None, **__: object
    ) -> None:
        _provider_options[session] = _options_by_provider(providers, provider_options)
        _twins.pop(session, None)
        twin_of(session)  # The file may be gone by the first run.

    def on_open(
        _: None, session: Any, path_or_bytes: Any, sess_options: Any = None, *args: Any, **rest: Any
    ) -> None:
        on_providers(None, session, *args, **rest)

    def on_run(
        results: Any,
        session: Any,
        output_names: list[str] | None,
        input_feed: Mapping[str, Any] | None = None,
        run_options: object = None,
        input_dict_ort_values: Mapping[str, Any] | None = None,
    ) -> None:
        names = output_names or [output.name for output in session.get_outputs()]
        if twin := twin_of(session):
            inputs = input_feed or input_dict_ort_values or {}
            twin.record(inputs, dict(zip(names, results, strict=True)))

    def on_bind(_: None, binding: Any, name: str, *value: object, **by_name: object) -> None:
        (_bound_inputs.setdefault(binding, {})[name],) = (*value, *by_name.values())

    def on_bind_address(_: None, binding: Any, name: str, *__: object, **___: object) -> None:
        _bound_inputs.get(binding, {}).pop(name, None)

    def on_bound_run(_: None, session: Any, iobinding: Any, run_options: object = None) -> None:
        inputs = _bound_inputs.get(iobinding, {})
        if any(expected.name not in inputs for expected in session.get_inputs()):
            what = "runs of ONNX Runtime whose inputs are bound by address"
            _core.note_unobserved(what, _core.Missed.work)
        elif twin := twin_of(session):
            twin.record(inputs, None)

    def on_async_run(*_: object, **__: object) -> None:
        _core.note_unobserved("asynchronous runs of ONNX Runtime", _core.Missed.work)

    for name, hook in (
        ("__init__", on_open),
        ("set_providers", on_providers),
        ("run", on_run),
        ("run_with_ort_values", on_run),
        ("run_with_iobinding", on_bound_run),
        ("run_async", on_async_run),
    ):
        _after(runtime.InferenceSession, name, hook)
    _after(runtime.IOBinding, "bind_cpu_input", on_bind)
    _after(runtime.IOBinding, "bind_ortvalue_input", on_bind)
    _after(runtime.IOBinding, "bind_input", on_bind_address)
