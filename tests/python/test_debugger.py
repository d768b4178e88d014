import subprocess
import sys

import numpy as np
import pexpect
import pytest
from conftest import EXECUTABLE, ROOT

import tensorblame
from tensorblame import Debugger

NOISE = np.random.default_rng(0).standard_normal(256).astype(np.float32)


def holds(rule, *steps):
    """The rule's hits at the last step."""
    debugger = Debugger(builtin_rules=False)
    debugger.watch(rule)
    for values in steps:
        debugger.clear_issues()
        debugger.record("fc1.weight", np.asarray(values, np.float64), "weight")
        debugger.next_step()
    return debugger.issues()


@pytest.mark.parametrize(
    ("rule", "yes", "no"),
    [
        ("nan or inf > 1", [np.inf, -np.inf], [np.inf]),
        ("fc?.* if max > 2 and not min < 0", [0, 3], [-1, 3]),
        (r"/^fc\d\./ if (mean == 1 or mean == 2) and std < 1", [2, 2], [0, 4]),
        ("ABS_MAX >= 5 AND abs_min <= 1 and abs_mean > 2", [-5, 1], [-5, 2]),
        ("norm > 4.9 and max_min < 2", [3, 4], [0, 5]),
        ("zero_percent >= 50%", [0, 1], [0, 1, 1]),
        ("percent_within(1, 2) > 50", [1, 2, 9], [1, 8, 9]),
        ("shape == [*, 2] and dtype != f16 and role == weight", [[1, 2]], [1, 2]),
        ("too_large(max_gt=4, mean_gt=2)", [1, 5], [-5, 5]),
        ("too_small(abs_mean_lt=1, min_lt=0)", [-0.5, 0.5], [0.5, 0.5]),
        ("range(0, 1, range_percentage_lt=50)", [0, 5, 6], [0, 1, 6]),
        ("all_zero", [0, 0], [0, 1]),
        ("overflow", [1, -np.inf], [1e308]),
        ("initialization(max_gt=3)", [0, 0], [0, 1]),
        ("dead", [0, -0.5], [0, 0.1]),
        ("saturated_tanh", [1, -1], [1, 0.5]),
        ("saturated_sigmoid", [0, 1], [0, 0.5]),
        ("max < 1 or min > 1", [0], []),
    ],
)
def test_conditions(rule, yes, no):
    assert [hit.error for hit in holds(rule, yes)] == [0]
    assert holds(rule, no) == []


def test_conditions_against_the_previous_step():
    assert holds("unchanged", [1, 2], [1, 2.00001])
    assert not holds("unchanged(rtol=0, atol=1e-6)", [1, 2], [1, 2.00001])
    assert not holds("unchanged", [1, 2], [2, 1])
    assert not holds("unchanged", [1, np.nan], [1, 2])
    (hit,) = holds("change_too_large(0.2)", [9, 9], [1, -3], [2, -3])
    assert (hit.actual, hit.step) == ({"update_ratio": pytest.approx(0.25)}, 2)
    assert holds("change_too_small(0.2, epsilon=4)", [1, -3], [2, -3])
    assert not holds("initialization", [0], [0])


def test_a_check_that_cannot_be_made_has_an_error_code():
    assert [hit.error for hit in holds("max > 1", [np.nan, np.inf])] == [3]
    assert [hit.error for hit in holds("unchanged", [1])] == [4]
    assert [hit.error for hit in holds("update_ratio > 1", [1], [1, 1])] == [64]
    assert holds("unchanged and step > 0", [1]) == []


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("x if abs_mx > 1", "did you mean `abs_max`?\n  x if abs_mx > 1\n       ^"),
        ("max > 1 && min < 0", "write `and`"),
        ("max = 1", "write `==`"),
        ("fc1.* max > 1", "needs `if`"),
        ("too_large", "needs a threshold"),
        ("too_large(max_lt=1)", "did you mean `max_gt`?"),
        ("range(range_percentage_gt=5)", "needs `range_start_inclusive`"),
        ("max > inf", "must be finite"),
        ("/(/ if nan", "not a POSIX regular expression"),
        ("(" * 100 + "nan", "nested more than"),
    ],
)
def test_a_mistyped_rule_is_explained(rule, message):
    with pytest.raises(tensorblame.Error) as raised:
        Debugger().watch(rule)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("rule", "severity", "role", "values"),
    [
        ("nan", "critical", "weight", NOISE * np.nan),
        ("inf", "error", "activation", np.append(NOISE, np.inf)),
        ("inf", "info", "activation", np.append(NOISE, -np.inf)),
        ("vanishing_gradient", "warning", "gradient", NOISE * 1e-12),
        ("exploding_gradient", "warning", "gradient", NOISE * 1e5),
        ("all_zeros", "warning", "activation", NOISE * 0),
        ("constant", "info", "activation", NOISE * 0 + 3),
        ("outliers", "info", "activation", np.append(NOISE, 1e4)),
        ("near_limit", "warning", "activation", (NOISE * 2e4).clip(-6e4, 6e4).astype(np.float16)),
    ],
)
def test_each_built_in_rule_on_values_fires_alone(rule, severity, role, values):
    debugger = Debugger()
    debugger.record("healthy", NOISE, role)
    debugger.record("x", values, role)
    (hit,) = debugger.issues()
    assert (hit.rule, hit.severity, hit.tensor, hit.file) == (rule, severity, "x", __file__)
    assert hit.actual
    with pytest.raises(AttributeError):
        hit.rule = "other"


def test_the_other_built_in_rules_fire():
    debugger = Debugger()
    debugger.record("w", NOISE, "weight")
    debugger.record("w.grad", NOISE[:9], "gradient")
    debugger.record("w", NOISE.astype(np.float16), "weight")
    debugger.expect("w", NOISE, "float32", [-1, 2])
    with pytest.raises(KeyError), debugger.op("add", NOISE, NOISE[:9].astype(np.float64)):
        raise KeyError("boom")
    for size in range(100, 112):
        debugger.record("cache", NOISE[:size])
        debugger.next_step()
    assert [(hit.rule, hit.severity) for hit in debugger.issues()] == [
        ("shape_mismatch", "error"),
        ("dtype_mismatch", "warning"),
        ("shape_mismatch", "error"),
        ("dtype_mismatch", "warning"),
        ("shape_mismatch", "warning"),
        ("op_failed", "error"),
        ("memory_growth", "warning"),
    ]
    assert debugger.traces()[0].failure == "KeyError('boom')"


def test_names_ops_and_kept_values():
    debugger = Debugger(keep_values=True)
    values = NOISE.copy()
    with debugger.scope("a"), debugger.scope("b"), debugger.op("neg", x=values) as op:
        op.outputs(y=values)
    values[:] = 0
    np.testing.assert_array_equal(debugger.tensor("a.b.y").numpy(), NOISE)
    assert debugger.summary("a.b.y").max == NOISE.max()
    (trace,) = debugger.traces()
    assert (trace.scope, trace.inputs) == ("a.b", [("x", "float32", (256,))])
    forgetful = Debugger()
    forgetful.record("x", NOISE)
    assert forgetful.tensor("x") is None


def test_full_lists_keep_the_earliest_and_the_gravest():
    debugger = Debugger(max_issues=3, max_traces=2)
    rule = debugger.watch("x* if max > 0")
    debugger.watch("absent if nan")
    for i in range(6):
        debugger.record(f"x{i}", NOISE)
        with debugger.op(f"op{i}"):
            pass
    debugger.record("late", NOISE * np.nan)
    assert [hit.tensor for hit in debugger.issues()] == ["x0", "x1", "late"]
    assert [trace.name for trace in debugger.traces()] == ["op4", "op5"]
    assert (debugger.dropped_issues(), debugger.dropped_traces()) == (4, 4)
    assert debugger.hit_count(rule) == 6
    assert "matched no tensor: absent if nan" in debugger.report()
    assert debugger.unwatch(rule)
    debugger.clear_issues()
    debugger.record("x0", NOISE)
    assert debugger.issues() == []


def test_breakpoints_flag_call_and_raise():
    debugger = Debugger()
    called = []
    debugger.break_on(debugger.watch("x", lambda summary: summary.max > 2), called.append)
    debugger.break_on("error", "raise")
    debugger.record("x", NOISE / 9)
    assert debugger.triggered() is None
    debugger.record("x", NOISE)
    assert [hit.tensor for hit in called] == [debugger.triggered().tensor] == ["x"]
    debugger.clear_triggered()
    assert debugger.triggered() is None
    with pytest.raises(tensorblame.Breakpoint, match="error: y at step 0: nan"):
        debugger.record("y", NOISE * np.nan)


TRAINING = """
    import torch
    torch.manual_seed(0)
    block = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU())
    model = torch.nn.Sequential(block, torch.nn.Linear(8, 1))
    model[1].bias.requires_grad_(False)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for step in range(5):
        x = torch.randn(16, 4) * (1000 if step == 3 else 1)
        optimizer.zero_grad()
        model(x).mean().backward()
        print(model[1].weight.grad.norm().item(), flush=True)
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("rule", "hits"),
    [
        ("0 if abs_max > 100", [("0", 3)]),
        ("1.*.grad if abs_max > 50", [("1.weight.grad", 3)]),
        ("1.bias if unchanged and step == 2", [("1.bias", 2)]),
        ("1.weight if update_ratio > 0.01", [("1.weight", 4)]),
    ],
)
def test_rules_name_outputs_parameters_and_gradients_live_and_stored(user, rule, hits):
    assert user.run(TRAINING, flags=["--watch", rule]).returncode == 1
    assert [(hit["tensor"], hit["step"]) for hit in user.why()["hits"]] == hits
    assert user.run(TRAINING).returncode == 0
    stored = user.json("check", "--watch", rule)
    assert [(hit["tensor"], hit["step"]) for hit in stored["hits"]] == hits


def test_a_healthy_trace_passes_and_gives_its_gradient_flow(user):
    norms = [float(line) for line in user.run(TRAINING).stdout.split()]
    assert user.tensorblame("check").returncode == 0
    unmatched = user.tensorblame("check", "--watch", "fc9 if nan")
    assert unmatched.returncode == 2
    assert "matched no tensor: fc9 if nan" in unmatched.stdout
    first, last = user.json("flow")["layers"]
    assert (first["layer"], last["layer"]) == ("0.0", "1")
    assert [point["gradient_norm"] for point in last["steps"]] == pytest.approx(norms, 1e-5)
    assert last["steps"][3]["update_ratio"] > 100 * last["steps"][2]["update_ratio"] > 0
    assert "step 4" in user.tensorblame("flow").stdout


def test_gradients_are_watched_without_an_optimizer(user):
    source = "import torch; torch.nn.Linear(2, 1)(torch.full((2,), 7.0)).backward()"
    assert user.run(source, flags=["--watch", "weight.grad if max == 7"]).returncode == 1


def test_a_leak_of_tensors_is_noticed(user):
    user.run(TRAINING.replace("range(5):", "range(15):\n        globals()[step] = torch.ones(999)"))
    assert "memory_growth" in [hit["rule"] for hit in user.json("check")["hits"]]


def test_a_rules_file_may_be_saved_any_way(user):
    np.save(user.folder / "x.npy", NOISE)
    text = "\ufeff# limits\r\n\r\n  error: x IF max > 1  # too high\r\n'x' if min > 0\r"
    (user.folder / "rules").write_bytes(text.encode())
    hits = user.json("check", "x.npy", "--rules", "rules")["hits"]
    assert [(hit["severity"], list(hit["actual"])) for hit in hits] == [("error", ["max"])]
    (user.folder / "rules").write_text("nan\nmaxx > 1")
    assert (
        "rules:2: unknown statistic"
        in user.tensorblame("check", "x.npy", "--rules", "rules").stderr
    )


def test_break_opens_pdb_in_the_users_frame(user):
    user.write("""
        import torch
        def halve(values):
            secret = 42
            result = (values / 0).sum().item()
            return result
        print("got", halve(torch.ones(2)))
    """)
    command = ["run", "--break", "--", sys.executable, "program.py"]
    terminal = pexpect.spawn(str(EXECUTABLE), command, cwd=user.folder, timeout=120)
    for expected, typed in [
        (r"program\.py\(4\)halve", "p secret + 1, offending"),
        (r"\(43, \{'self': tensor\(inf\)\}\)", "next"),
        (r"program\.py\(5\)halve", "continue"),
    ]:
        terminal.expect(expected)
        terminal.expect_exact("(Pdb)")
        terminal.sendline(typed)
    terminal.expect("got inf")


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """The examples, built outside the checkout against the installed package."""
    build = tmp_path_factory.mktemp("engine")
    prefix = subprocess.check_output([sys.executable, "-m", "tensorblame"], text=True).strip()
    cmake = EXECUTABLE.with_name("cmake")
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_BUILD_TYPE=Debug"]
    subprocess.run([cmake, "-S", ROOT / "examples/engine", "-B", build, *options], check=True)
    subprocess.run([cmake, "--build", build], check=True)
    return build


def test_a_cpp_program_gets_the_same_verdict(user, engine):
    plain = user.call(engine / "overflow")
    assert (plain.stderr, list(user.folder.iterdir())) == ("", [])
    recorded = user.tensorblame("run", "--", engine / "overflow")
    assert (recorded.returncode, recorded.stdout) == (1, plain.stdout)
    (fault,) = user.why()["faults"]
    assert fault["file"].endswith("overflow.cpp")
    assert 'debugger.op("square"' in fault["source"]
    assert (fault["module"], fault["step"], fault["kind"]) == ("norm", 2, "overflow")
    assert "x holds 4 from 1 to 300" in fault["cause"]


def test_hand_traced_ops_tell_a_mask_from_a_fault(user):
    source = """
        import sys, numpy as np, tensorblame
        debugger = tensorblame.Debugger()
        def traced(name, function, *inputs):
            with debugger.op(name, *inputs) as op, np.errstate(all="ignore"):
                result = function(*inputs)
                op.outputs(result)
            return result
        mask = np.array([[0, -np.inf], [float(sys.argv[1]), -np.inf]])
        ones = np.ones((2, 2))
        scores = traced("add", np.add, ones, mask)
        traced("softmax", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True), scores)
    """
    assert user.run(source, "0").returncode == 0
    assert user.run(source, "-inf").returncode == 1
    (fault,) = user.why()["faults"]
    assert (fault["op"], fault["kind"]) == ("softmax", "mask")


def test_a_c_program_watches_and_stops_in_gdb(user, engine):
    assert user.call(engine / "watch").stdout == "state at step 5: abs_max = 192\n"
    assert "no debugger attached" in user.call(engine / "watch", "trap").stderr
    user.write(user.tensorblame("gdb-script").stdout, "gdbinit")
    commands = ["run", "frame function main", "tensor-summary state[0] shape[0],3", "continue"]
    options = [word for command in commands for word in ("-ex", command)]
    session = user.call(
        "gdb", "-batch", "-x", "gdbinit", *options, "--args", engine / "watch", "trap"
    )
    assert "SIGTRAP" in session.stdout
    assert "min -192  max 192" in session.stdout, session.stderr
    assert "exited normally" in session.stdout


def test_a_module_that_calls_a_loose_one_has_one_output(user):
    source = """
    import torch

    class Block(torch.nn.Linear):
        def forward(self, x):
            return torch.nn.ReLU()(x + 500) - 500

    torch.nn.Sequential(Block(1, 1))(torch.ones(1))
    """
    user.run(source)
    assert [row["max"] for row in user.json("stats", "-n", "0")["tensors"]] == [1]


def test_a_rule_that_a_trace_cannot_settle_does_not_pass(user):
    user.run(TRAINING)
    result = user.tensorblame("check", "-w", "0 if step > 0 and percent_within(0.1, 0.2) > 99")
    assert (result.returncode, "nothing found" in result.stdout) == (2, False)


def test_a_mistyped_severity_is_not_taken_for_a_pattern():
    with pytest.raises(tensorblame.Error, match="a severity is"):
        Debugger().watch("warn: * if nan")


def test_expect_takes_the_dtypes_of_numpy():
    debugger = Debugger()
    for dtype in (np.float32, np.dtype("f4"), "float32", np.int8):
        debugger.expect("x", NOISE, dtype, [-1])
    assert [hit.rule for hit in debugger.issues()] == ["dtype_mismatch"]
