import array
import ctypes
import math
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tensorblame

TORCH_DTYPES = sorted(
    {
        value
        for name, value in vars(torch).items()
        if isinstance(value, torch.dtype) and (value.is_floating_point and "x2" not in name)
    },
    key=str,
)


def assert_matches(summary, values):
    """`values` are the same numbers, in float64."""
    values = np.asarray(values).ravel()
    finite = values[np.isfinite(values)].astype(np.longdouble)
    bad = np.flatnonzero(~np.isfinite(values))
    assert summary.count == values.size
    assert (summary.nan, summary.pos_inf, summary.neg_inf) == (
        np.isnan(values).sum(),
        np.isposinf(values).sum(),
        np.isneginf(values).sum(),
    )
    assert (summary.zero, summary.negative, summary.positive) == (
        (finite == 0).sum(),
        (finite < 0).sum(),
        (finite > 0).sum(),
    )
    assert summary.first_bad == (bad[0] if bad.size else None)
    if finite.size == 0:
        assert summary.min is summary.mean is summary.std is summary.norm is None
        return
    assert (summary.min, summary.max) == (finite.min(), finite.max())
    assert (summary.abs_min, summary.abs_max) == (abs(finite).min(), abs(finite).max())
    tolerance = 1e-6 * abs(finite).max() + 5e-323
    assert abs(summary.mean - finite.mean()) <= tolerance
    assert abs(summary.abs_mean - abs(finite).mean()) <= tolerance
    assert abs(summary.std - finite.std()) <= tolerance


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.data())
def test_any_numpy_view_matches_numpy(data):
    dtypes = hnp.floating_dtypes() | hnp.integer_dtypes() | hnp.unsigned_integer_dtypes()
    shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9)
    whole = data.draw(hnp.arrays(dtypes | hnp.boolean_dtypes(), shapes))
    view = np.asarray(whole[data.draw(hnp.basic_indices(whole.shape, allow_newaxis=True))])
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    if data.draw(st.booleans()):
        view = np.broadcast_to(view, (3, *view.shape))
    summary = tensorblame.summarize(view)
    assert (summary.shape, summary.dtype) == (view.shape, view.dtype.name)
    with np.errstate(invalid="ignore"):
        assert_matches(summary, view.astype(np.float64))


@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_torch_floats_decode_as_torch_does(dtype):
    bits = torch.randint(0, 256, (1 << 16,), generator=torch.Generator().manual_seed(0))
    tensor = bits.to(torch.uint8).view(dtype)
    assert_matches(tensorblame.summarize(tensor), tensor.double().numpy())


@pytest.mark.parametrize(
    "name",
    [name for name in dir(ml_dtypes) if name.startswith("float8") and "e5m3" not in name],
)
def test_every_float8_value_decodes_as_ml_dtypes_does(name):
    values = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))
    for value in values.reshape(256, 1):
        assert_matches(tensorblame.summarize(value), value.astype(np.float64))


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize(
    ("part", "whole"),
    [("double", "cdouble"), ("float", "cfloat"), ("half", "chalf"), ("bfloat16", "bcomplex32")],
)
def test_a_complex_element_counts_once_as_its_modulus(part, whole):
    parts = torch.tensor(
        [[3, -4], [0, 0], [math.nan, 1], [1, -math.inf]], dtype=getattr(torch, part)
    )
    summary = tensorblame.summarize(parts.view(getattr(torch, whole)))
    assert_matches(summary, [5, 0, math.nan, math.inf])


def test_a_large_offset_does_not_swamp_the_spread():
    values = (1e6 + np.random.default_rng(0).standard_normal(3_000_000)).astype(np.float32)
    assert tensorblame.summarize(values).std == pytest.approx(values.std(dtype=np.float64), 1e-6)


def test_more_than_four_billion_elements():
    values = np.zeros(2**32 + 9, np.uint8)  # Untouched pages take no memory.
    values[-2] = 0x7F
    summary = tensorblame.summarize(values.view(ml_dtypes.float8_e4m3fn))
    assert (summary.zero, summary.nan, summary.first_bad) == (2**32 + 8, 1, 2**32 + 7)


class DLPackOnly:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


@pytest.mark.parametrize(
    "source",
    [
        array.array("d", [1, -2]),
        (ctypes.c_int16 * 2)(1, -2),
        DLPackOnly(np.array([1.0, -2.0])),
        np.array([(0, 1.0), (0, -2.0)], dtype="u1,f8")["f1"],
        np.array([1, -2]).reshape([1] * 30 + [2]),
        torch.tensor([1.0, -2.0], requires_grad=True),
        torch.tensor([-1j, 2j]).conj().imag,
    ],
    ids=["array", "ctypes", "dlpack", "unaligned", "rank 31", "needs grad", "lazy negation"],
)
def test_other_kinds_of_array(source):
    assert_matches(tensorblame.summarize(source), [1, -2])


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ([1.0], TypeError, "not list"),
        (None, TypeError, "not NoneType"),
        (np.array(["a"]), TypeError, "dtype str32 is not supported"),
        (np.array([None]), TypeError, "dtype object is not supported"),
        (torch.ones(2, device="meta"), tensorblame.Error, "on meta"),
    ],
)
def test_what_cannot_be_read_is_named(source, error, message):
    with pytest.raises(error, match=message):
        tensorblame.summarize(source)


def test_the_gil_is_released():
    values = np.ones(1 << 26, np.int8)
    ticks = []
    done = threading.Event()

    def tick():
        while not done.is_set():
            ticks.append(1)
            time.sleep(0)

    interval = sys.getswitchinterval()
    thread = threading.Thread(target=tick)
    sys.setswitchinterval(100)  # The other thread now runs only if this one lets go.
    try:
        thread.start()
        before = len(ticks)
        for _ in range(20):
            tensorblame.summarize(values, threads=1)
        after = len(ticks)
    finally:
        done.set()
        sys.setswitchinterval(interval)
        thread.join()
    assert after > before


@pytest.mark.parametrize(
    ("device_type", "stream"),
    [(1, {}), (2, {"stream": 1}), (3, {}), (10, {"stream": 0}), (13, {"stream": 1})],
    ids=["cpu", "cuda", "pinned", "rocm", "managed"],
)
def test_a_producer_is_told_which_stream_will_read_its_values(device_type, stream):
    class Producer:
        def __dlpack_device__(self):
            return device_type, 0

        def __dlpack__(self, max_version, **options):
            assert options == stream
            return np.ones(3).__dlpack__(max_version=max_version)

    assert tensorblame.summarize(Producer()).count == 3
