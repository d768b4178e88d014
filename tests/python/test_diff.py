"""Two runs of one program, dumps and checkpoints."""

import json
import shutil

import numpy as np
import pytest
import torch
from conftest import DATA
from safetensors.numpy import save_file

import tensorblame


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(64)
        self.up, self.down = torch.nn.Linear(64, 128), torch.nn.Linear(128, 64)

    def forward(self, x):
        return x + self.down(torch.nn.functional.gelu(self.up(self.norm(x))))


def train(trace, level, dtype=torch.float32, change=None, steps=2, seed=0, **options):
    with tensorblame.record(trace, level=level, **options):
        torch.manual_seed(0)
        model = torch.nn.Sequential(*(Block() for _ in range(4))).to(dtype)
        if change:
            change(model)
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(steps):
            x = torch.from_numpy(np.random.default_rng([seed, step]).normal(size=(32, 64)))
            optimizer.zero_grad()
            model(x.to(dtype)).float().square().mean().backward()
            optimizer.step()
    return trace


def scale_output(model):
    model[2].down.register_forward_hook(lambda module, inputs, output: output * 1.1)


def scale_weight(model):
    model[2].down.weight.data *= 1.1


def log_norms(model):
    for block in model:
        block.up.register_forward_hook(lambda module, x, y: (y.detach() * 3 + 1).sum() and None)


@pytest.mark.parametrize("level", ["stats", "sketch", "values"])
def test_a_run_is_identical_to_its_repeat_whatever_is_inserted(tmp_path, level):
    diff = tensorblame.diff(
        train(tmp_path / "a", level), train(tmp_path / "b", level, change=log_norms)
    )
    assert diff["verdict"] == "identical"
    assert {x["paired_by"] for x in diff["pairs"]} == {"data flow"}
    assert {x["side"] for x in diff["unpaired"]} == {"candidate"}
    assert any("only statistics" in note for note in diff["notes"]) == (level == "stats")


@pytest.mark.parametrize("level", ["stats", "sketch", "values"])
def test_bfloat16_is_noise(tmp_path, level):
    diff = tensorblame.diff(
        train(tmp_path / "a", level), train(tmp_path / "b", level, torch.bfloat16)
    )
    assert (diff["verdict"], diff["first"]) == ("noise", None)


@pytest.mark.parametrize("level", ["sketch", "values"])
@pytest.mark.parametrize("change", [scale_output, scale_weight])
def test_a_scale_is_placed_from_under_bfloat16_noise(tmp_path, level, change):
    candidate = train(tmp_path / "b", level, torch.bfloat16, change, steps=1)
    first = tensorblame.diff(train(tmp_path / "a", level, steps=1), candidate)["first"]
    assert first["candidate"]["module"] == "2.down"
    assert "scale 1.1" in first["explanation"] or "scale 1.09" in first["explanation"]


def test_a_removed_op_is_placed(tmp_path):
    reference = train(tmp_path / "a", "sketch", change=scale_output, steps=1)
    diff = tensorblame.diff(reference, train(tmp_path / "b", "sketch", torch.bfloat16, steps=1))
    assert diff["first"]["candidate"]["module"] == "2"


@pytest.mark.parametrize("level", ["sketch", "values"])
def test_other_data_is_blamed_on_the_inputs(tmp_path, level):
    diff = tensorblame.diff(train(tmp_path / "a", level), train(tmp_path / "b", level, seed=1))
    assert diff["first"]["explanation"].startswith("different inputs")


def test_exact_sees_what_rounding_excuses(tmp_path):
    def nudge(model):
        model[1].norm.eps *= 1.1

    traces = train(tmp_path / "a", "values"), train(tmp_path / "b", "values", change=nudge)
    assert tensorblame.diff(*traces)["verdict"] == "noise"
    assert tensorblame.diff(*traces, exact=True)["first"]["candidate"]["module"] == "1.norm"


def test_weights_that_are_filled_at_random_and_then_loaded_do_not_count(tmp_path):
    state = Block().state_dict()
    for name in "ab":
        with tensorblame.record(tmp_path / name, level="values"):
            block = Block()
            block.load_state_dict(state)
            block(torch.ones(4, 64).cumsum(1))
    assert tensorblame.diff(tmp_path / "a", tmp_path / "b")["verdict"] == "identical"


def test_values_are_kept_once_and_only_where_asked(tmp_path):
    x = torch.randn(256, 1024)
    with tensorblame.record(tmp_path / "all", level="values"):
        copies = [x.clone(), x.t().clone(), x + 0]
    (values,) = (tmp_path / "all").glob("*/values")
    assert values.stat().st_size == x.nbytes
    kept = [item.numpy() for item in tensorblame.open(tmp_path / "all") if item.op]
    for got, expected in zip(kept, copies, strict=True):
        np.testing.assert_array_equal(got, expected)

    trace = train(tmp_path / "some", "values", keep="1.*", keep_op="addmm", keep_step=1)
    with_values = set()
    for item in tensorblame.open(trace).select(op="aten::*"):
        try:
            item.numpy()
            with_values.add((item.name, item.step))
        except tensorblame.Error:
            pass
    assert with_values == {(name, 1) for name in ("1.up:addmm", "1.down:addmm", "1.up", "1.down")}


def test_an_input_is_kept_as_it_was_before_an_update_in_place(tmp_path):
    x = torch.arange(64.0)
    with tensorblame.record(tmp_path / "t", level="values"):
        x.mul_(2)
    assert [item.numpy()[1] for item in tensorblame.open(tmp_path / "t")] == [1, 2]


def test_partial_writes_are_replayed(tmp_path):
    x = torch.randn(16, 64)
    for name, dtype in (("a", torch.float32), ("b", torch.float16)):
        with tensorblame.record(tmp_path / name, level="values"):
            cache = torch.zeros(32, 64, dtype=dtype)
            cache[:16] = x.to(dtype).exp()
            cache[16:, ::2] = x.to(dtype)[:, :32].tanh()
            cache.t()[8:].softmax(0)
    diff = tensorblame.diff(tmp_path / "a", tmp_path / "b")
    assert (diff["verdict"], diff["pairs"][-1]["judged_by"]) == ("noise", "replay")


def test_a_trace_cannot_run_other_ops(user):
    x = torch.randn(256)
    for name, dtype in (("a", torch.float32), ("b", torch.float16)):
        with tensorblame.record(user.folder / name, level="values"):
            torch.linalg.inv(torch.diag(x.to(dtype).float().exp()))
    diff = user.json("diff", "a", "b")
    estimated = [x["candidate"]["name"] for x in diff["pairs"] if x["judged_by"] == "growth"]
    assert estimated == ["linalg_inv_ex"]
    assert "not among the ops that are replayed" in diff["notes"][0]


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damaged_values_are_an_error_that_names_the_file(user, damage):
    train(user.folder / "a", "values", steps=1)
    shutil.copytree(user.folder / "a", user.folder / "b")
    (values,) = (user.folder / "b").glob("*/values")
    contents = values.read_bytes()
    values.write_bytes(contents[:-999] if damage == "cut" else contents[:9] + b"??" + contents[11:])
    if damage == "remove":
        values.unlink()
    result = user.tensorblame("diff", "a", "b")
    assert (result.returncode, "/values" in result.stderr) == (2, True)


def test_statistics_go_on_when_values_do_not_fit(user):
    source = """
        import resource, torch
        resource.setrlimit(resource.RLIMIT_FSIZE, (5 << 20, 5 << 20))
        for i in range(4):
            print(torch.full((1 << 20,), float(i)).log().max().item())
    """
    result = user.run(source, flags=["--level", "values"])
    assert len(result.stdout.split()) == 4
    assert "only statistics are kept" in result.stderr
    assert len(user.json("stats", "--op", "log")["tensors"]) == 4


def test_a_stored_trace_with_values_and_one_with_sketches_still_compare():
    traces = DATA / "traces"
    assert tensorblame.open(traces / "1-values")["_softmax"].numpy().shape == (8, 32)
    first = tensorblame.diff(traces / "1-values", traces / "1-sketch")["first"]
    assert (first["candidate"]["name"], first["judged_by"]) == ("pow", "sketch")


def write_stages(folder, tensors):
    folder.mkdir()
    for order, (name, values) in enumerate(tensors.items()):
        values = np.asarray(values, np.float32)
        values.tofile(folder / f"{name}.f32")
        sidecar = {"shape": values.shape, "dtype": "f32", "layout": "row-major", "order": order}
        (folder / f"{name}.json").write_text(json.dumps(sidecar))


X = np.random.default_rng(0).normal(size=(48, 48)).astype(np.float32)
SPARSE = np.zeros_like(X)
SPARSE[:, [5, 40]] = X[:, :2]


@pytest.mark.parametrize(
    ("got", "explanation"),
    [
        (X * 1.002, "scale 1.002"),
        (X - 0.5, "offset -0.5"),
        (X.T, "transposed, in axes 0 and 1"),
        (np.roll(X, 1, 0), "shifted by one along axis 0, towards the end"),
        (X + SPARSE, "a few channels, 2 of 48: 5, 40"),
        (X + X[0], "an offset for each channel"),
        (X * (1 + np.arange(48)[:, None] % 2), "a scale for each row, from 1 to 2"),
        (np.random.default_rng(1).permutation(X), "the same values in another order"),
        (np.where(X[3, 4] == X, np.nan, X), "NaN or Inf on one side only, in 1 of 2304"),
        (np.where(X[3, 4] == X, 9, X), "one element, [3, 4]: 9 where"),
        (0 * X, "all zeros"),
        (np.random.default_rng(2).normal(size=X.shape), "unrelated values"),
    ],
)
def test_explanations(tmp_path, got, explanation):
    write_stages(tmp_path / "a", {"x": X})
    write_stages(tmp_path / "b", {"x": got})
    found = tensorblame.diff(tmp_path / "a", tmp_path / "b")["first"]["explanation"]
    assert found.startswith(explanation)


def statuses(result):
    rows = result.stdout.split("\n\n")[0].splitlines()[1:]
    return [tuple(row.split()[:2]) for row in rows]


def test_stage_dumps_are_held_to_bounds_in_execution_order(user):
    mask = np.triu(np.full((4, 4), -np.inf), 1)
    same = {"enc.mask": mask, "enc.block.2": X, "enc.block.10": X, "dec.nan": [np.nan]}
    write_stages(user.folder / "a", same | {"dec.length": [1, 2], "only.here": X})
    write_stages(user.folder / "b", same | {"enc.block.10": X + 2e-4, "dec.length": [[1, 2]]})
    result = user.tensorblame("diff", "a", "b")
    assert result.returncode == 1
    assert statuses(result) == [
        ("enc.mask", "ok"),
        ("enc.block.2", "ok"),
        ("enc.block.10", "FAIL"),
        ("dec.nan", "NONFINITE"),
        ("dec.length", "SHAPE"),
        ("only.here", "MISSING-right"),
    ]
    assert result.stdout.endswith("3/6 tensors within tolerance\n")

    listed = {
        "_comment": ["a note"],
        "dec.nan": {"max_abs": "inf", "mean_abs": "inf", "_observed_max": 1},
        "dec.length": {"shape_optional": True},
        "only.here": {},
        "nowhere": {},
    }
    user.write(json.dumps(listed), "t.json")
    result = user.tensorblame(
        "diff", "a", "b", "--mean-abs", "3e-4", "--tolerances", "t.json", "-q"
    )
    failing = [
        ("dec.nan", "NONFINITE"),
        ("only.here", "MISSING-right"),
        ("nowhere", "MISSING-both"),
    ]
    assert statuses(result) == failing


def test_written_tolerances_pass_that_run_and_fail_a_worse_one(user):
    for name, error in (("a", 0), ("b", 0.01), ("c", 0.02)):
        write_stages(user.folder / name, {"first": X, "second": X + error})
    assert user.tensorblame("diff", "a", "b", "--write-tolerances", "t.json").returncode == 0
    written = json.loads((user.folder / "t.json").read_text())
    assert written["second"]["max_abs"] == pytest.approx(0.015, rel=1e-3)
    assert written["first"]["max_abs"] == pytest.approx(1e-4 * np.quantile(np.abs(X), 0.99))
    assert user.tensorblame("diff", "a", "b", "--tolerances", "t.json").returncode == 0
    assert user.tensorblame("diff", "a", "c", "--tolerances", "t.json").returncode == 1
    assert user.tensorblame("diff", "a", "c", "--write-tolerances", "t.json").returncode == 2
    assert json.loads((user.folder / "t.json").read_text()) == written


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '{"x": 1}',
        '{"x": {"maxabs": 1}}',
        '{"x": {"max_abs": -1}}',
        '{"x": {"max_abs": "0,1"}}',
        '{"x": {}, "x": {}}',
    ],
)
def test_a_bad_tolerance_file_is_named(user, text):
    write_stages(user.folder / "a", {"x": X})
    result = user.tensorblame("diff", "a", "a", "--tolerances", user.write(text, "bad.json"))
    assert (result.returncode, "bad.json" in result.stderr) == (2, True)


def test_having_paired_nothing_is_not_a_pass(user):
    write_stages(user.folder / "a", {"x": X, "y": X[0]})
    write_stages(user.folder / "other", {"z": np.arange(7)})
    (user.folder / "empty").mkdir()
    assert [user.tensorblame("diff", "a", name).returncode for name in ("other", "empty")] == [2, 2]


def test_a_dump_is_paired_by_value_with_a_trace(tmp_path):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(Block(), Block(), Block()), torch.randn(32, 64)
    with torch.no_grad():
        with tensorblame.record(tmp_path / "ref", level="values"):
            model(x)
        model[1].norm.eps = 1e-2
        stages = {}
        for i, block in enumerate(model):
            stages |= {f"ln{i}": block.norm(x).T, f"out{i}": (x := block(x))}
    write_stages(tmp_path / "port", stages)
    first = tensorblame.diff(tmp_path / "ref", tmp_path / "port")["first"]
    assert (first["candidate"]["name"], first["reference"]["module"]) == ("ln1", "1.norm")


def test_a_map_overrides_names(user):
    write_stages(user.folder / "a", {"block.0.out": X, "block.1.out": X + 1})
    write_stages(user.folder / "b", {"l_out-0": X.T, "l_out-1": X + 1})
    diff = user.json("diff", "a", "b", "--map", "block.*.out=l_out-*")
    assert [(x["paired_by"], x["layout"]) for x in diff["pairs"]] == [
        ("map", "transposed"),
        ("map", None),
    ]
    assert user.tensorblame("diff", "a", "b", "--map", "typo=l_out-0").returncode == 2


def test_checkpoints_with_the_same_names(user):
    save_file({"a": X, "b": X[0]}, user.folder / "f32.safetensors")
    save_file({"a": X.astype("f2"), "b": X[0].astype("f2")}, user.folder / "f16.safetensors")
    save_file({"a": X}, user.folder / "short.safetensors")
    verdicts = [
        user.json("diff", "f32.safetensors", f"{x}.safetensors")["verdict"]
        for x in ("f32", "f16", "short")
    ]
    assert verdicts == ["identical", "noise", "diverged"]


def test_exact_tells_the_two_zeros_apart(tmp_path):
    np.save(tmp_path / "a.npy", [0.0, 1])
    np.save(tmp_path / "b.npy", [-0.0, 1])
    files = tmp_path / "a.npy", tmp_path / "b.npy"
    assert [tensorblame.diff(*files, exact=x)["verdict"] for x in (False, True)] == [
        "identical",
        "diverged",
    ]


def attend(trace, level, prescale=False, last=lambda y: y):
    q, k = torch.from_numpy(X[:32, :32].copy()), torch.from_numpy(X[16:, 16:].copy())
    with tensorblame.record(trace, level=level):
        q, k = q.tanh().exp(), k.sin().cos()
        scores = (q / 4) @ k.T if prescale else q @ k.T / 4
        last((scores.softmax(1) @ k).square().add(1).log().mul(3).sub(2))
    return trace


@pytest.mark.parametrize("level", ["sketch", "values"])
def test_a_scale_may_move_across_a_product(tmp_path, level):
    diff = tensorblame.diff(attend(tmp_path / "a", level), attend(tmp_path / "b", level, True))
    assert diff["first"] is None


@pytest.mark.parametrize("level", ["sketch", "values"])
def test_an_op_at_the_very_end_counts_on_either_side(tmp_path, level):
    traces = attend(tmp_path / "a", level), attend(tmp_path / "b", level, last=lambda y: y / 0.5)
    assert tensorblame.diff(*traces)["first"]["explanation"] == "scale 2"
    assert tensorblame.diff(*traces[::-1])["first"]["explanation"] == "scale 0.5"


def test_a_last_tensor_with_no_counterpart_is_noted_even_when_quiet(user):
    attend(user.folder / "a", "values")
    write_stages(user.folder / "b", {"q": np.exp(np.tanh(X[:32, :32]))})
    assert "the reference ends in sub" in user.tensorblame("diff", "a", "b", "-q").stdout


@pytest.mark.parametrize("name", ["w", "renamed"])
@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, 0])
def test_a_tensor_that_is_lost_whole_is_a_divergence(tmp_path, name, fill):
    w, other = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    save_file({"w": w, "other": other}, tmp_path / "a.safetensors")
    save_file({name: np.full_like(w, fill), "other": other}, tmp_path / "b.safetensors")
    first = tensorblame.diff(tmp_path / "a.safetensors", tmp_path / "b.safetensors")["first"]
    assert first["candidate"]["name"] == name


def test_an_unnamed_stage_of_nan_is_a_divergence(user):
    x = torch.randn(64, 64)
    with tensorblame.record(user.folder / "ref", level="values"):
        y = x.tanh()
        y.exp()
    np.savez(user.folder / "port.npz", a=y.numpy(), b=y.numpy() * np.nan)
    user.tensorblame("export", "port.npz", "--to", "stage", "-o", "port")
    assert user.json("diff", "ref", "port")["first"]["candidate"]["name"] == "b"
