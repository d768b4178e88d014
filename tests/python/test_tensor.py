import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tensorblame
from tensorblame import Tensor

SMALL_FLOATS = [
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e3m4",
]


@settings(derandomize=True, deadline=None, database=None)
@given(st.data())
def test_slicing_and_stacking_match_numpy(data):
    dtypes = hnp.floating_dtypes() | hnp.integer_dtypes() | hnp.complex_number_dtypes()
    array = data.draw(hnp.arrays(dtypes, hnp.array_shapes(max_dims=3, max_side=5)))
    index = data.draw(hnp.basic_indices(array.shape, allow_ellipsis=False))
    axis = data.draw(st.integers(-array.ndim, array.ndim - 1))
    tensor = Tensor(array)
    np.testing.assert_array_equal(tensor[index].numpy(), array[index])
    np.testing.assert_array_equal(Tensor.stack(tensor.unstack(axis), axis).numpy(), array)
    batches = [batch.numpy() for batch in tensor.split(2, axis)]
    np.testing.assert_array_equal(np.concatenate(batches, axis), array)
    samples = np.moveaxis(~np.isfinite(array), axis, 0).reshape(array.shape[axis], -1)
    assert tensor.bad_samples(axis) == np.flatnonzero(samples.any(axis=1)).tolist()


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_writing_rounds_as_ml_dtypes_does(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    random = np.random.default_rng(0)
    values = np.ldexp(random.integers(-64, 64, 3000), random.integers(-30, 14, 3000))
    values = np.append(values, [np.nan, np.inf, -np.inf, 65519, 65520]).astype(np.float32)
    tensor = Tensor.zeros(values.shape, name)
    for index, value in enumerate(values):
        tensor[index] = float(value)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(tensor.to_float32(), values.astype(dtype).astype(np.float32))


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize("layout", ["coo", "csr", "repeats", "hybrid"])
def test_a_sparse_tensor_is_summarised_as_its_dense_form(layout):
    dense = torch.tensor([[0, 2, 0], [0, 0, -torch.inf], [5, 0, 0]])
    repeats = torch.sparse_coo_tensor([[2, 0, 1, 2], [0, 1, 2, 0]], [1, 2, -torch.inf, 4], (3, 3))
    forms = {"coo": dense.to_sparse(), "csr": dense.to_sparse_csr(), "hybrid": dense.to_sparse(1)}
    got, want = tensorblame.summarize(forms.get(layout, repeats)), tensorblame.summarize(dense)
    assert (got.count, got.zero, got.neg_inf, got.first_bad, got.max) == (9, 6, 1, 5, 5)
    assert (got.mean, got.std) == pytest.approx((want.mean, want.std))


def test_a_huge_sparse_tensor_is_never_made_dense():
    tensor = Tensor.csr(np.array([0, 1, 1]), np.array([7]), np.array([3.0]), (2, 10**15))
    assert tensorblame.summarize(tensor).zero == 2 * 10**15 - 1
    assert (tensor.item(0, 7), tensor.item(1, 7), tensor.nbytes) == (3, 0, 16)


def test_facts_comparison_and_devices():
    tensor = Tensor(np.array([[1, 5, 2**62 + 1]]))
    assert (tensor.shape, tensor.ndim, tensor.size, tensor.nbytes) == ((1, 3), 2, 3, 24)
    assert (tensor > 1).numpy().tolist() == [[False, True, True]]
    assert tensor.to("cpu").item(0, -1) == 2**62 + 1
    with pytest.raises(tensorblame.Error, match="cannot move a tensor to cuda:99: "):
        tensor.to("cuda:99")
    with pytest.raises(tensorblame.Error, match=r"int64 cannot hold 0\.5"):
        tensor[0, 0] = 0.5


def test_truth_follows_the_value():
    assert [bool(Tensor(np.array([value])) > 1) for value in (0.0, 2.0)] == [False, True]
    with pytest.raises(tensorblame.Error, match="one element"):
        bool(Tensor(np.zeros(3)) > 1)
