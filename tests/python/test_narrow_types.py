"""Types that NumPy lacks, and types that we lack, in each format that can hold them."""

import json
import struct

import gguf
import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from test_formats import MATRIX, RANDOM, SPOILT, assert_holds, refusal, write_gguf

import tensorblame

WIDTHS = {"float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}
WIDTHS |= {"int4": 4, "uint4": 4, "int2": 2, "uint2": 2}


def every_code(name, shape):
    return RANDOM.integers(0, 2 ** WIDTHS[name], shape, np.uint8).view(getattr(ml_dtypes, name))


def write_safetensors(path, **tensors):
    header, data = {}, b""
    for name, (dtype, shape, contents) in tensors.items():
        offsets = [len(data), len(data := data + contents)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_onnx(path, initializers, nodes=(), functions=(), **options):
    graph = onnx.helper.make_graph(nodes, "g", [], [], initializers)
    onnx.save(onnx.helper.make_model(graph, functions=functions), path, **options)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npy_holds_the_types_that_its_header_can_tell(user, save):
    told = {
        "brain": np.asfortranarray(SPOILT.astype(ml_dtypes.bfloat16)),
        "e5m2": SPOILT.astype(ml_dtypes.float8_e5m2),
    }
    untold = {"e4m3": SPOILT.astype(ml_dtypes.float8_e4m3fn), "void": np.zeros(3, "V2")}
    save(user.folder / "a.npz", **told, **untold)
    assert assert_holds(user, "a.npz", told) == set(untold)
    assert "does not say which" in tensorblame.open(user.folder / "a.npz").skipped["e4m3"]


@pytest.mark.parametrize("name", ["bfloat16", "complex32", "bcomplex32"])
def test_a_lone_npy_of_an_added_type(user, name):
    np.save(user.folder / "a.npy", np.array([3, np.nan]).astype(getattr(ml_dtypes, name)))
    (row,) = user.json("stats", "a.npy")["tensors"]
    assert (row["dtype"], row["max"], row["nan"]) == (name, 3, 1)


@pytest.mark.parametrize("name", WIDTHS)
@pytest.mark.parametrize("external", [False, True])
def test_packed_types_in_onnx(user, name, external):
    shapes = {"long": (301, 503), "odd": (3, 1), "scalar": (), "empty": (0, 2)}
    arrays = {key: every_code(name, shape) for key, shape in shapes.items()}
    tensors = [onnx.numpy_helper.from_array(array, key) for key, array in arrays.items()]
    arrays["listed"] = every_code(name, 7)
    tensors.append(onnx.helper.make_tensor("listed", tensors[0].data_type, [7], arrays["listed"]))
    write_onnx(user.folder / "a.onnx", tensors, save_as_external_data=external)
    assert_holds(user, "a.onnx", arrays)
    assert tensorblame.open(user.folder / "a.onnx")["long"].dtype == name


def test_float4_from_pytorch_in_safetensors(user):
    codes = every_code("float4_e2m1fn", (9, 14))
    pairs = codes.view(np.uint8)[:, ::2] | codes.view(np.uint8)[:, 1::2] << 4
    tensors = {"w": torch.from_numpy(pairs).view(torch.float4_e2m1fn_x2)}
    safetensors.torch.save_file(tensors, user.folder / "a.safetensors")
    assert_holds(user, "a.safetensors", {"w": codes})
    user.tensorblame("export", "a.safetensors", "--to", "npz", "-o", "a.npz")
    np.testing.assert_array_equal(np.load(user.folder / "a.npz")["w"], codes.astype(np.float32))
    assert user.json("diff", "a.npz", "a.safetensors")["verdict"] == "identical"


def test_float6_and_an_unknown_dtype_in_safetensors(user):
    arrays = {"F6_E2M3": every_code("float6_e2m3fn", (50, 6))}
    arrays["F6_E3M2"] = every_code("float6_e3m2fn", (50, 6))
    tensors = {
        dtype: (dtype, array.shape, onnx.numpy_helper.from_array(array).raw_data)
        for dtype, array in arrays.items()
    }
    path = user.folder / "a.safetensors"
    write_safetensors(path, **tensors)
    assert len(safetensors.deserialize(path.read_bytes())) == 2
    write_safetensors(path, new=("F3", [8], bytes(3)), **tensors)
    assert assert_holds(user, "a.safetensors", arrays) == {"new"}
    write_safetensors(path, w=("F4", [8], bytes(3)))
    assert "takes 4 bytes, but its offsets span 3" in refusal(user, path.name, path.read_bytes())


def test_q2_0_and_the_types_of_forks_in_gguf(user, monkeypatch):
    # The gguf package does not have these yet, but can write any type that it is told the size of.
    q2_0, unknown = 42, 200
    levels = RANDOM.integers(-1, 3, (6, 64))
    scales = RANDOM.standard_normal((6, 1)).astype(np.float16)
    codes = ((levels + 1).reshape(6, 16, 4) << [0, 2, 4, 6]).sum(-1).astype(np.uint8)
    blocks = np.hstack([scales.view(np.uint8), codes]).reshape(3, 36)
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, q2_0, (64, 18))
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, unknown, (64, 18))
    write_gguf(user.folder / "a.gguf", {"new": (blocks, unknown), "w": (blocks, q2_0)})
    assert assert_holds(user, "a.gguf", {"w": (levels * scales).reshape(3, 128)}) == {"new"}
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, q2_0, (128, 34))
    wider = {"w": (np.zeros((32, 34), np.uint8), q2_0), "x": (MATRIX, None)}
    write_gguf(user.folder / "b.gguf", wider)
    assert assert_holds(user, "b.gguf", {"x": MATRIX}) == {"w"}


def constant(name, **value):
    return onnx.helper.make_node("Constant", [], [name], **value)


def test_onnx_constants_in_nodes_subgraphs_and_functions(user):
    from_array = onnx.numpy_helper.from_array
    branch = onnx.helper.make_graph(
        [constant("inner", value_floats=[1.0, 2.0])], "branch", [], [], [from_array(MATRIX, "w")]
    )
    nodes = [
        constant("table", value=from_array(SPOILT)),
        constant("axes", value=from_array(np.arange(2))),
        onnx.helper.make_node("If", ["flag"], ["y"], then_branch=branch),
    ]
    function = onnx.helper.make_function("f", "f", [], [], [constant("eps", value_float=0.5)], [])
    unknown = onnx.TensorProto(name="new", data_type=99, dims=[1], raw_data=b"x")
    write_onnx(user.folder / "a.onnx", [unknown], nodes, [function])
    expected = {"table": SPOILT, "inner": [1, 2], "w": MATRIX, "eps": 0.5}
    assert assert_holds(user, "a.onnx", expected) == {"new", "constants in nodes (1)"}


@pytest.mark.parametrize(("ops", "status"), [(["Where"], 0), (["Where", "Mul"], 1), ([], 1)])
def test_a_lone_inf_in_onnx_is_a_weight_if_something_computes_with_it(user, ops, status):
    lowest = onnx.numpy_helper.from_array(np.array(-np.inf), "val_7")
    nodes = [onnx.helper.make_node(op, ["x", "val_7"], [op]) for op in ops]
    write_onnx(user.folder / "a.onnx", [lowest], [*nodes, constant("fill", value=lowest)])
    assert user.tensorblame("check", "a.onnx").returncode == status
