import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from conftest import PROGRAMS
from onnx import helper, numpy_helper

import tensorblame

RNG = np.random.default_rng(0)
W, B, X = (RNG.normal(size=shape).astype("f4") / 4 for shape in ((32, 32), 32, (32, 32)))
MASK = np.triu(np.full((32, 32), -np.inf, "f4"), 1)


def make_model(last="Tanh", **gemm):
    def value(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [32, 32])

    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["scores"], "product", **gemm),
        helper.make_node("Constant", [], ["mask"], value=numpy_helper.from_array(MASK)),
        helper.make_node("Add", ["scores", "mask"], ["masked"]),
        helper.make_node("Softmax", ["masked"], ["weights"], "softmax"),
        helper.make_node("MatMul", ["weights", "x"], ["mixed"], "mix"),
        helper.make_node(last, ["mixed"], ["y"], "last"),
    ]
    weights = [numpy_helper.from_array(W, "w"), numpy_helper.from_array(B, "b")]
    graph = helper.make_graph(nodes, "attention", [value("x")], [value("y")], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def run_model(user, model, *flags, **save_options):
    onnx.save(model, user.folder / "model.onnx", **save_options)
    np.save(user.folder / "x.npy", X)
    return user.run(PROGRAMS / "port/run_onnx.py", "model.onnx", "x.npy", "y.npy", flags=flags)


@pytest.mark.parametrize("external", [False, True])
def test_every_node_is_recorded_and_the_result_is_the_same(user, external):
    result = run_model(
        user, make_model(), "-o", "t", "--level", "values", save_as_external_data=external
    )
    assert result.returncode == 0, result.stderr
    (plain,) = onnxruntime.InferenceSession(user.folder / "model.onnx").run(None, {"x": X})
    assert np.load(user.folder / "y.npy").tobytes() == plain.tobytes()
    trace = tensorblame.open(user.folder / "t")
    assert [x.name for x in trace if x.op] == ["product", "masked", "softmax", "mix", "last"]
    np.testing.assert_allclose(trace["product"].numpy(), X @ W + B, atol=1e-6)
    assert user.why("t")["unobserved"] == []


def test_a_nan_is_blamed_on_its_node(user):
    assert run_model(user, make_model("Sqrt")).returncode == 1
    assert [(x["op"], x["name"]) for x in user.why()["faults"]] == [("Sqrt", "last")]


def test_the_other_ways_to_run_a_session(tmp_path):
    session = onnxruntime.InferenceSession(make_model().SerializeToString())
    with tensorblame.record(tmp_path / "t") as recording:
        session.run(output_names=["y"], input_feed={"x": X.tolist()})
        session.run_with_ort_values(None, {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X)})
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
        session.run_with_iobinding(binding)
    assert [x.step for x in tensorblame.open(tmp_path / "t").select("last")] == [0, 1, 2]
    assert ["by address" in x["what"] for x in recording.why()["unobserved"]] == [True]


@pytest.mark.parametrize(
    ("change", "node", "explanation"),
    [
        ({}, None, None),
        ({"transB": 1}, "product", "the weight w is transposed"),
        ({"beta": 0.5}, "product", "an offset for each channel"),
        ({"last": "Softsign"}, "last", ""),
    ],
)
def test_a_port_is_compared_with_pytorch(user, change, node, explanation):
    layer = torch.nn.Linear(32, 32)
    layer.load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(B)})
    with tensorblame.record(user.folder / "ref", level="values"):
        x = torch.from_numpy(X)
        scores = layer(x).masked_fill(torch.ones(32, 32).triu(1).bool(), torch.finfo().min)
        (scores.softmax(-1) @ x).tanh()
    run_model(user, make_model(**change), "-o", "port", "--level", "values")
    first = user.json("diff", "ref", "port")["first"]
    assert (first and first["candidate"]["name"]) == node
    assert first is None or first["explanation"].startswith(explanation)


@pytest.mark.parametrize(
    ("port_bias", "ops", "culprit"),
    [
        (B - 3, ["Sigmoid"], None),
        (B - 3, ["Exp"], "Exp"),
        (B - 3, ["Sigmoid", "Softmax"], None),
        (B - 3, ["Sigmoid", "Acosh"], "Acosh"),
        (B * np.nan, ["Sigmoid"], "sum"),
        (B - np.inf, ["Sigmoid"], "sum"),
    ],
)
def test_a_bias_that_dwarfs_its_product_and_ports_that_go_bad(tmp_path, port_bias, ops, culprit):
    names = ["sum", *ops[:-1], "y"]
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"], "product"),
        helper.make_node("Add", ["product", "b"], ["sum"], "sum"),
        *(helper.make_node(op, [names[i]], [names[i + 1]], op) for i, op in enumerate(ops)),
    ]
    ends = [[helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [32, 32])] for x in "xy"]
    weights = [numpy_helper.from_array(W, "w"), numpy_helper.from_array(port_bias, "b")]
    graph = helper.make_graph(nodes, "g", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    bias, x, weight = (torch.tensor(values) for values in (B - 3, X, W))
    with tensorblame.record(tmp_path / "ref", level="values"):
        torch.addmm(bias, x, weight).sigmoid()
    with tensorblame.record(tmp_path / "port", level="values"):
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    first = tensorblame.diff(tmp_path / "ref", tmp_path / "port")["first"]
    assert (first and first["candidate"]["name"]) == culprit


@pytest.mark.parametrize("given_as", ["pairs", "lists", "set_providers"])
def test_the_twin_gets_the_providers_options(tmp_path, monkeypatch, given_as):
    sessions, cpu = [], "CPUExecutionProvider"
    create = onnxruntime.InferenceSession._create_inference_session

    def spy(session, providers, *rest):
        sessions.append(providers)
        create(session, providers, *rest)

    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", spy)
    model, options = make_model().SerializeToString(), {"device_id": "1", "enable_cuda_graph": "1"}
    with tensorblame.record(tmp_path / "trace") as recording:
        if given_as == "pairs":
            session = onnxruntime.InferenceSession(model, providers=[(cpu, options)])
        elif given_as == "lists":
            session = onnxruntime.InferenceSession(model, None, [cpu], [options])
        else:
            session = onnxruntime.InferenceSession(model)
            session.set_providers([cpu], [options])
        session.run(None, {"x": X})
    assert sessions[-1] == [(cpu, {"device_id": "1"})]
    assert (recording.why()["status"], recording.why()["unobserved"]) == (0, [])
