"""A diff passes only if the candidate's result was checked, and is not inconclusive for less."""

import contextlib
import json

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file
from test_diff import train, write_stages

import tensorblame

LEVELS = ["stats", "sketch", "values"]
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((16, 64), np.float32)
WEIGHTS = RANDOM.standard_normal((6, 64, 64), np.float32) / 8


def outcome(diff):
    """The verdict, or the doubts if it is inconclusive."""
    assert (diff["verdict"] == "inconclusive") == bool(diff["doubts"])
    return " ".join(doubt["kind"] for doubt in diff["doubts"]) or diff["verdict"]


def make_model(dtype=torch.float32):
    model = torch.nn.Sequential()
    for weight in WEIGHTS:
        model.append(torch.nn.Linear(64, 64, bias=False)).append(torch.nn.Tanh())
        model[-2].weight.data = torch.tensor(weight)
    return model.requires_grad_(False).to(dtype)


MODEL = make_model()


def record(trace, model=MODEL, then=lambda y: y, level="values", fails=False, **options):
    x = torch.from_numpy(X)
    with contextlib.suppress(EOFError), tensorblame.record(trace, level=level, **options):
        then(model(x))
        if fails:
            raise EOFError
    return trace


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return record(tmp_path_factory.mktemp("reference") / "ref")


PROGRAM = """
    import os, signal, sys, torch
    torch.manual_seed(0)
    layers = [torch.nn.Linear(64, 64) for _ in range(6)]
    x = torch.randn(16, 64)
    for number, layer in enumerate(layers):
        if number == 2:
            exec(sys.argv[1])
        x = layer(x).tanh()
"""


def test_a_program_that_stops_halfway(user):
    def run(name, code):
        user.run(PROGRAM, code, flags=["-o", name, "--level", "values"])
        return user.tensorblame("diff", "ref", name, "-q")

    assert run("ref", "").returncode == 0
    for name, code, reason in [
        ("signal", "os.kill(os.getpid(), signal.SIGKILL)", "was killed by signal 9"),
        ("exception", "1 / 0", "ended with an error"),
        ("launcher", "os.kill(os.getppid(), signal.SIGKILL); os._exit(0)", "died before"),
    ]:
        result = run(name, code)
        assert result.returncode == 2
        assert result.stdout.startswith(f"inconclusive: the candidate {reason}")
        assert "try " in result.stdout
    result = run("on-purpose", "sys.exit()")
    assert result.returncode == 0
    assert result.stdout.startswith("identical: no pair differs, as far as tanh, which covers")

    refused = user.tensorblame("diff", "ref", "signal", "--write-tolerances", "t.json")
    assert (refused.returncode, "killed by signal" in refused.stderr) == (2, True)
    assert not (user.folder / "t.json").exists()
    by_bounds = user.tensorblame("diff", "ref", "signal", "--max-abs", "1")
    assert (by_bounds.returncode, "inconclusive: " in by_bounds.stdout) == (2, True)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("layers", [4, 11])
def test_an_exception_on_either_side_or_both(tmp_path, level, layers):
    whole = record(tmp_path / "whole", level=level)
    cut = record(tmp_path / "cut", MODEL[:layers], level=level, fails=True)
    assert outcome(tensorblame.diff(whole, cut)) == "cut_short"
    assert outcome(tensorblame.diff(whole, cut, exact=level != "stats")) == "cut_short"
    assert "the reference ended with" in tensorblame.diff(cut, whole)["doubts"][0]["reason"]
    assert outcome(tensorblame.diff(cut, cut)) == "cut_short cut_short"


def test_a_failure_after_all_the_work_is_a_note(tmp_path, reference):
    diff = tensorblame.diff(reference, record(tmp_path / "late", fails=True))
    assert (outcome(diff), "ended with an error" in diff["notes"][0]) == ("identical", True)


def test_a_divergence_before_a_crash_is_still_one(tmp_path, reference):
    model = make_model()[:6]
    model[2].weight.data *= 1.5
    diff = tensorblame.diff(reference, record(tmp_path / "port", model, fails=True))
    assert (outcome(diff), diff["first"]["candidate"]["module"]) == ("diverged", "2")


def test_a_run_that_is_still_going(tmp_path, reference):
    x = torch.from_numpy(X)
    with tensorblame.record(tmp_path / "port", level="values") as recording:
        MODEL[:4](x)
        recording.flush()
        (doubt,) = tensorblame.diff(reference, tmp_path / "port")["doubts"]
    assert doubt["reason"] == "the candidate is still running"


@pytest.mark.parametrize("level", LEVELS)
def test_a_port_that_ends_early_on_purpose_says_how_far_it_got(tmp_path, level):
    whole = record(tmp_path / "whole", level=level)
    diff = tensorblame.diff(whole, record(tmp_path / "part", MODEL[:4], level=level))
    reach = diff["reach"]
    assert outcome(diff) == "identical"
    assert (reach["last"]["module"], reach["checked"], reach["total"]) == ("3", 4, 12)
    assert tensorblame.diff(whole, whole)["reach"] is None


@pytest.mark.parametrize("level", LEVELS)
def test_a_port_that_goes_on_to_more_layers_was_not_checked(tmp_path, level):
    part = record(tmp_path / "part", MODEL[:4], level=level)
    diff = tensorblame.diff(part, record(tmp_path / "whole", level=level))
    assert (outcome(diff), diff["doubts"][0]["at"]["module"]) == ("unchecked_result", "4")


@pytest.mark.parametrize("level", LEVELS)
def test_more_batches_or_steps_than_the_reference_ran_are_left_out(tmp_path, level):
    more = record(tmp_path / "more", then=lambda y: [MODEL(y), MODEL(y * 2)], level=level)
    assert outcome(tensorblame.diff(record(tmp_path / "one", level=level), more)) == "identical"
    short, long = (train(tmp_path / str(steps), level, steps=steps) for steps in (1, 3))
    assert outcome(tensorblame.diff(short, long)) == "identical"
    assert outcome(tensorblame.diff(long, short)) == "identical"


def test_dropped_ops_count_unless_weights_carry_their_effect(tmp_path):
    runs = [record(tmp_path / name, level="stats", last=5) for name in "ab"]
    assert outcome(tensorblame.diff(*runs)) == "unrecorded unrecorded"
    runs = [train(tmp_path / name, "stats", last=300) for name in "cd"]
    diff = tensorblame.diff(*runs)
    assert (outcome(diff), "dropped" in diff["unobserved"][0]) == ("identical", True)


def test_steps_and_values_that_were_not_asked_for_are_no_doubt(tmp_path):
    whole = train(tmp_path / "a", "values")
    assert (
        outcome(tensorblame.diff(whole, train(tmp_path / "b", "values", keep="1.*"))) == "identical"
    )
    runs = (train(tmp_path / name, "stats", steps=3, every=2) for name in "cd")
    assert outcome(tensorblame.diff(*runs)) == "identical"


@pytest.mark.parametrize("loss", ["notice", "damage"])
def test_a_trace_with_a_hole_in_it(tmp_path, loss):
    runs = [train(tmp_path / name, "stats") for name in "ab"]
    if loss == "notice":
        (runs[1] / "notice-1").write_text("a process that could not be recorded")
    else:
        segment = min(runs[1].glob("process-*/ops*"))
        contents = bytearray(segment.read_bytes())
        contents[len(contents.rstrip(b"\0")) - 200] ^= 0xFF
        segment.write_bytes(contents)
    assert "unrecorded" in outcome(tensorblame.diff(*runs))
    assert "unrecorded" in outcome(tensorblame.diff(*runs[::-1]))


def record_onnx(trace, *last_nodes, layers=6, **options):
    """The same model, and then nodes that are each an op and its constants or attributes."""
    nodes, constants, name = [], [], "x"
    steps = [step for w in WEIGHTS[:layers] for step in (("MatMul", w.T), ("Tanh",))]
    for number, (op, *arguments) in enumerate([*steps, *last_nodes]):
        attributes = arguments.pop() if arguments and isinstance(arguments[-1], dict) else {}
        names = [f"constant{number}.{i}" for i in range(len(arguments))]
        constants += map(numpy_helper.from_array, map(np.asarray, arguments), names)
        label = f"{op}{number}" if number < len(steps) else op
        nodes.append(helper.make_node(op, [name, *names], [label], label, **attributes))
        name = label
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, X.shape)
    graph = helper.make_graph(
        nodes, "g", [x], [helper.make_empty_tensor_value_info(name)], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    with tensorblame.record(trace, level="values", **options):
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    return trace


F = np.float32
LAST_ROW = ("Gather", np.int64(15))


@pytest.mark.parametrize(
    ("nodes", "culprit", "explanation"),
    [
        ([("Mul", F(0))], "Mul", "all zeros"),
        ([("Mul", F(0)), ("Add", F(3))], "Mul", "every element is 3"),
        ([("Mul", F(0)), ("ArgMax",)], "Mul", "all zeros"),
        ([("Softmax",), ("Mul", F(0))], "Mul", "all zeros"),
        ([("Shape",), ("ConstantOfShape",)], "ConstantOfShape", "all zeros"),
        ([("Neg",)], "Neg", "scale -1"),
        ([LAST_ROW, ("Neg",)], "Neg", "scale -1"),
        ([("Mul", F(100))], "Mul", "scale 100"),
        ([("Mul", F(-2)), ("Identity",)], "Mul", "scale -2"),
        ([("Add", F(50))], "Add", "offset +50"),
    ],
)
def test_a_last_op_that_spoils_the_result(tmp_path, reference, nodes, culprit, explanation):
    first = tensorblame.diff(reference, record_onnx(tmp_path / "port", *nodes))["first"]
    assert (first["candidate"]["name"], first["explanation"]) == (culprit, explanation)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    "last",
    [
        torch.Tensor.zero_,
        torch.zeros_like,
        lambda y: y.fill_(1),
        lambda y: y[-1] * 0,
        lambda y: y[:8].zero_(),
        lambda y: y[:8].fill_(1),
        lambda y: y.mean().expand_as(y).clone(),
    ],
)
def test_so_does_a_fill_between_two_runs_of_one_program(tmp_path, level, last):
    runs = record(tmp_path / "a", level=level), record(tmp_path / "b", then=last, level=level)
    assert outcome(tensorblame.diff(*runs)) == "diverged"
    assert outcome(tensorblame.diff(runs[1], runs[1])) == "identical"


def test_a_constant_that_the_reference_ends_in_too_is_right(tmp_path):
    zeroed = record(tmp_path / "ref", then=lambda y: y * 0)
    diff = tensorblame.diff(zeroed, record_onnx(tmp_path / "port", ("Mul", F(0))))
    assert outcome(diff) in ("identical", "noise")


@pytest.mark.parametrize(
    "nodes",
    [
        [("Softmax",)],
        [("LogSoftmax",)],
        [("ArgMax",)],
        [LAST_ROW],
        [LAST_ROW, ("Div", F(0.7)), ("Softmax",)],
        [("ReduceMean", {"axes": [0]})],
        [("Cast", {"to": TensorProto.FLOAT16})],
    ],
)
def test_a_port_may_read_its_result_out(tmp_path, reference, nodes):
    diff = tensorblame.diff(reference, record_onnx(tmp_path / "port", *nodes))
    assert outcome(diff) in ("identical", "noise")


@pytest.mark.parametrize(
    "last",
    [
        lambda y: y[-1].clone(),
        lambda y: y[-1] * 1.0,
        lambda y: y.argmax(-1),
        lambda y: y[-1].softmax(-1),
        lambda y: torch.allclose(y, y.clone()),
        lambda y: (y[-1] - y[-1].clone()).abs().max(),
    ],
)
def test_so_may_another_run_of_the_program(tmp_path, reference, last):
    assert outcome(tensorblame.diff(reference, record(tmp_path / "b", then=last))) == "identical"


@pytest.mark.parametrize("node", [("Cos",), ("Trilu", np.int64(40)), ("MatMul", WEIGHTS[0, :, :7])])
def test_a_result_that_is_made_into_something_else_was_not_checked(tmp_path, reference, node):
    diff = tensorblame.diff(reference, record_onnx(tmp_path / "port", node))
    assert (outcome(diff), diff["doubts"][0]["at"]["name"]) == ("unchecked_result", node[0])


def test_two_read_outs_that_should_have_agreed(tmp_path):
    pooled = record(tmp_path / "ref", then=lambda y: y.mean(1))
    port = record_onnx(tmp_path / "port", ("ReduceMax", {"axes": [1]}))
    assert outcome(tensorblame.diff(pooled, port)) == "unchecked_result"


@pytest.mark.parametrize(
    ("reference", "nodes", "expected"),
    [
        (lambda y: y.mean(0), [LAST_ROW], "unchecked_result"),
        (lambda y: y[-1].softmax(-1), [LAST_ROW], "noise"),
        (lambda y: y.softmax(-1), [("Softmax",), ("Sigmoid",)], "unchecked_result"),
        (lambda y: y.argmax(1), [("ArgMin", {"axis": 1})], "unchecked_result"),
        (lambda y: y.argmax(1), [("ArgMax", {"axis": 1})], "noise"),
        (lambda y: y[-1].argmax(), [("ArgMax", {"axis": 1})], "noise"),
    ],
)
def test_each_side_reads_its_result_out_in_its_own_way(tmp_path, reference, nodes, expected):
    traces = record(tmp_path / "ref", then=reference), record_onnx(tmp_path / "port", *nodes)
    assert outcome(tensorblame.diff(*traces)).replace("identical", "noise") == expected


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        (lambda y: y.argmax(1), lambda y: y.argmin(1), "unchecked_result"),
        (lambda y: y.argmax(1), lambda y: y.argmax(0), "unchecked_result"),
        (lambda y: y.argmax(1), lambda y: y.topk(1), "identical"),
        (lambda y: y, torch.nn.functional.normalize, "diverged"),
        (torch.nn.functional.normalize, lambda y: y, "diverged"),
    ],
)
def test_two_runs_that_end_differently(tmp_path, level, reference, candidate, expected):
    runs = (
        record(tmp_path / str(i), then=x, level=level) for i, x in enumerate([reference, candidate])
    )
    assert outcome(tensorblame.diff(*runs)) == expected


@pytest.mark.parametrize(
    ("steps", "rate", "expected"), [(1, 0.03, "unchecked_result"), (3, 0.01, "noise")]
)
def test_an_update_by_other_ops_is_checked_only_by_the_next_step(tmp_path, steps, rate, expected):
    def run(name, **options):
        model = make_model().requires_grad_()
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        with tensorblame.record(tmp_path / name):
            for _ in range(steps):
                model(torch.from_numpy(X)).square().mean().backward()
                optimizer.step()
        return tmp_path / name

    diff = tensorblame.diff(run("a", lr=0.01), run("b", lr=rate, fused=True))
    assert outcome(diff).replace("identical", "noise") == expected


def test_a_port_whose_result_has_no_values(tmp_path, reference):
    (doubt,) = tensorblame.diff(reference, record_onnx(tmp_path / "port", keep="Tanh1"))["doubts"]
    assert "--level values" in doubt["remedy"]


def test_pairing_that_stalls_in_one_half_of_a_batch(tmp_path, reference):
    def in_halves(x):
        MODEL(x[:8])
        return MODEL[2:](MODEL[:2](x[8:]).mul(50).cos())

    assert (
        outcome(tensorblame.diff(reference, record(tmp_path / "b", in_halves)))
        == "unchecked_result"
    )


@pytest.mark.parametrize("level", LEVELS)
def test_a_limit_under_which_anything_passes(user, level):
    def run(name, dtype):
        with tensorblame.record(user.folder / name, level=level):
            x = torch.from_numpy(X)
            for weight in WEIGHTS:
                x = torch.linalg.multi_dot([x.to(dtype).float(), torch.from_numpy(weight)])

    run("a", torch.float32)
    run("b", torch.float8_e5m2)
    run("c", torch.bfloat16)
    without_replay = {"TENSORBLAME_PYTHON": "/no/python"}
    coarse, fine = (
        json.loads(user.tensorblame("diff", "a", name, "--json", env=without_replay).stdout)
        for name in "bc"
    )
    assert (outcome(coarse), outcome(fine)) == ("loose_limit", "noise")
    if level == "values":
        written = user.tensorblame("diff", "a", "b", "--write-tolerances", "t", env=without_replay)
        assert written.returncode == 0
        assert user.tensorblame("diff", "a", "b", "--tolerances", "t").returncode == 0


STAGES = {f"layer{i}": X @ weight for i, weight in enumerate(WEIGHTS)}
FIRST_STAGES = dict(list(STAGES.items())[:2])


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        (FIRST_STAGES, "identical"),
        ({"extra": X + 1} | STAGES, "identical"),
        (STAGES | {"probabilities": 1 / (1 + np.exp(X))}, "identical"),
        (STAGES | {"more": X + 1}, "unchecked_result"),
        (FIRST_STAGES | {"renamed": X[0]}, "unchecked_result"),
    ],
)
def test_dumps_whose_last_stages_have_no_pair(tmp_path, stages, expected):
    dumps = tmp_path / "a", tmp_path / "b"
    write_stages(dumps[0], STAGES)
    write_stages(dumps[1], stages)
    diff = tensorblame.diff(*dumps)
    assert outcome(diff) == expected
    assert ("as far as layer1" in diff.text) == ("layer5" not in stages)
    (tmp_path / "t.json").write_text('{"layer1": {}}')
    assert outcome(tensorblame.diff(*dumps, tolerances=tmp_path / "t.json")) == "identical"


NAMED = {f"w{i}": weight for i, weight in enumerate(WEIGHTS)}
RENAMED = {f"blk.{name}": weight for name, weight in NAMED.items()}
MOMENTS = {f"moment{i}.{name}": weight + i for name, weight in NAMED.items() for i in (1, 2)}


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        (NAMED, {"blk.w0": WEIGHTS[0]}, "few_pairs"),
        ({"w0": WEIGHTS[0]}, RENAMED, "few_pairs"),
        (NAMED, RENAMED | {"blk.w3": X[:7, :9].copy()}, "few_pairs"),
        (NAMED, NAMED | {"w0": WEIGHTS[0, :10]}, "diverged"),
        (NAMED, NAMED | {"w0": WEIGHTS[0, :, :32].copy()}, "diverged"),
        (NAMED, NAMED | {"w0": WEIGHTS[0].reshape(32, 128)}, "diverged"),
        (NAMED, NAMED | {"w0": np.vstack([WEIGHTS[0], X[:8] * np.nan])}, "diverged"),
        (NAMED, RENAMED | {"blk.w0": np.vstack([WEIGHTS[0], X[:8] * np.nan])}, "diverged"),
        (NAMED, NAMED | {"w0": np.vstack([WEIGHTS[0], X[:8] * 0])}, "identical"),
        (NAMED, NAMED | {"w0": WEIGHTS[0].reshape(64, 8, 8)}, "identical"),
        (NAMED | {"empty": X[:0]}, NAMED | {"empty": X[:0]}, "identical"),
        (NAMED | {"empty": X[:0]}, NAMED | {"empty": X}, "diverged"),
        (NAMED | MOMENTS, RENAMED, "identical"),
        (NAMED | {"causal": np.tri(20, dtype="f4")}, RENAMED | {"filters": X[:7]}, "identical"),
    ],
)
def test_checkpoints_with_tensors_left_over(tmp_path, reference, candidate, expected):
    files = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file(reference, files[0])
    save_file(candidate, files[1])
    assert outcome(tensorblame.diff(*files)) == expected


def test_a_tensor_that_cannot_be_read_is_neither_equal_nor_missing(tmp_path):
    state = MODEL.state_dict() | {"epoch": 3}
    torch.save(state, tmp_path / "a.pt")
    torch.save(state | {"2.weight": torch.empty(64, 64, device="meta")}, tmp_path / "b.pt")
    a, b = tmp_path / "a.pt", tmp_path / "b.pt"
    assert outcome(tensorblame.diff(a, a)) == "identical"
    assert outcome(tensorblame.diff(a, b)) == outcome(tensorblame.diff(b, a)) == "unread_tensors"
    assert outcome(tensorblame.diff(b, b)) == "unread_tensors unread_tensors"


@pytest.mark.parametrize(
    "save",
    [
        lambda file: [np.save(file, X) for _ in range(2)],
        lambda file: [torch.save(MODEL, file, _use_new_zipfile_serialization=False) for _ in "ab"],
        lambda file: np.savez(file, x=X, parameters=NAMED),
    ],
)
def test_neither_is_a_second_object_in_a_file_nor_a_pickled_one(tmp_path, save):
    with open(path := tmp_path / "saved", "wb") as file:
        save(file)
    assert outcome(tensorblame.diff(path, path)) == "unread_tensors unread_tensors"
