import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tensorblame


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.data(), arrays.array_shapes(max_dims=3, max_side=9), st.booleans())
def test_agrees_with_numpy(data, shape, transposed):
    dtypes = st.sampled_from(["f2", "f4", "f8", ">f4", "i1", "i4", "u2", "?"])
    a, b = (data.draw(arrays.arrays(data.draw(dtypes), shape)) for _ in range(2))
    if transposed:
        b = np.ascontiguousarray(b.T).T
    got = tensorblame.compare(a, b, rtol=0.5, atol=0.25)
    with np.errstate(all="ignore"):
        a, b = a.astype(np.longdouble), b.astype(np.longdouble)
        agrees = (a == b) | (np.isnan(a) & np.isnan(b))
        error = np.where(agrees, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        assert got.mismatched == np.isinf(error).sum()
        assert got.first == (None if agrees.all() else tuple(np.argwhere(~agrees)[0]))
        assert got.max_abs == pytest.approx(float(error.max()), rel=1e-6)
        assert got.mean_abs == pytest.approx(float(error.mean()), rel=1e-5, abs=1e-320)


def test_torch_tensors_of_two_dtypes():
    a = torch.tensor([[1.0, 2.0], [3.0, -torch.inf]])
    b = a.bfloat16()
    b[1, 0] += 2**-5
    got = tensorblame.compare(a, b)
    assert (got.max_abs_at, got.max_ulp, got.outside, got.mismatched) == ((1, 0), 2, 1, 0)
    assert got.rel_error == pytest.approx(2**-5 / 14**0.5)
    assert tensorblame.compare(torch.eye(3).to_sparse(), torch.eye(3)).first is None


def test_shapes_must_agree():
    with pytest.raises(tensorblame.Error, match=r"shape \[2\] with shape \[1, 2\]"):
        tensorblame.compare(np.ones(2), np.ones((1, 2)))
