"""Recording is safe to leave on: it is bounded, and what matters survives."""

import sys

import pytest
from conftest import EXECUTABLE, PROGRAMS, Workspace

RUNAWAY = PROGRAMS / "runaway.py"
COUNTING = """
    import torch
    x = torch.zeros(())
    for _ in range(30_000):
        x = x + 1
"""


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("process-*/*"))


def steps_of(user, name):
    return sorted({row["step"] for row in user.json("stats", "-n", name)["tensors"]})


def test_a_long_run_keeps_its_start_end_run_up_and_history(user):
    flags = ["-o", "trace", "--budget", "2.0 MiB", "--watch", "loss if step == 2000"]
    result = user.run(RUNAWAY, 6000, 4000, flags=flags)
    assert size_of(user.folder / "trace") <= 2 << 20
    verdict = user.why()
    (fault,) = verdict["faults"]
    assert fault["source"].endswith("# fault")
    assert {0, 1, 1999, 2000, *range(fault["step"] - 2, fault["step"] + 1), 5999} < set(
        steps_of(user, "exp")
    )
    assert 1000 not in steps_of(user, "exp")
    for name in ("loss", "0.weight", "2.bias.grad"):
        assert set(range(0, 6000, 128)) < set(steps_of(user, name))
    kept = {row["index"] for row in user.json("stats")["tensors"]}
    assert 0.9 < len(kept) / (verdict["ops"] - verdict["ops_dropped"]) <= 1
    assert f"dropped {verdict['ops_dropped']:,}" in result.stderr

    growing = {trend["name"]: trend for trend in fault["run_up"]}
    assert 3995 <= growing["2.weight"]["since"] <= 4003
    assert growing["2.weight"]["abs_max"][-1] > 10
    assert "0.weight" not in growing
    assert "run-up" in result.stderr


def test_last_keeps_just_the_newest_ops(user):
    user.run(COUNTING, flags=["-o", "trace", "--last", "1000"])
    assert [row["max"] for row in user.json("stats")["tensors"]] == list(range(29_001, 30_001))
    assert (user.why()["ops"], user.why()["ops_dropped"]) == (30_001, 29_001)
    assert size_of(user.folder / "trace") < 400_000


@pytest.mark.parametrize(
    ("flags", "recorded"),
    [(["--every", "10"], [0, 10, 20]), (["--steps", "3,17-18,24-"], [3, 17, 18, 24])],
)
def test_only_the_chosen_steps_are_recorded(user, flags, recorded):
    result = user.run(RUNAWAY, 25, 99, flags=flags)
    assert result.returncode == 0
    assert steps_of(user, "exp") == steps_of(user, "0.bias.grad") == recorded
    assert steps_of(user, "loss") == list(range(25))
    assert f"steps that were skipped ({25 - len(recorded)} times)" in result.stderr


def test_a_nan_from_a_skipped_step_is_one_fault_that_says_so(user):
    user.run(RUNAWAY, 60, 0, flags=["--every", "50"])
    (fault,) = user.why()["faults"]
    assert "born in a step that was skipped" in fault["summary"]
    user.run(RUNAWAY, 60, 0, flags=["--steps", f"{fault['step'] - 1}-"])
    assert user.why()["faults"][0]["source"].endswith("# fault")


@pytest.mark.parametrize("steps", [3, 9])
def test_weights_that_a_skipped_step_spoils_are_one_fault(user, steps):
    source = f"""
        import torch
        def train():
            model = torch.nn.Linear(100, 100)
            optimizer = torch.optim.AdamW(model.parameters())
            for step in range({steps}):
                model.weight.grad = torch.ones(100, 100) / (step - 2)
                optimizer.step()
        train()
    """
    user.run(source, flags=["--every", "4"])
    (fault,) = user.why()["faults"]
    assert "born in a step that was skipped" in fault["summary"]


def test_several_folders_at_once_and_a_flush(user):
    source = """
        import os, torch, tensorblame
        with tensorblame.record("all") as first, tensorblame.record("tail", last=2):
            for _ in range(3):
                torch.tensor(-1.0).sqrt().item()
            first.flush()
            os.kill(os.getpid(), 9)
    """
    user.call(sys.executable, user.write(source))
    verdicts = [user.why("all"), user.why("tail")]
    assert [(x["faults"][0]["times"], x["ops_dropped"]) for x in verdicts] == [(3, 0), (3, 10)]


@pytest.mark.parametrize(
    "flags",
    [["--every", "0"], ["--last", "0"], ["--last", "-1"], ["--steps", "9-3"], ["--budget", "9"]],
)
def test_bad_bounds_are_refused_before_anything_runs(user, flags):
    result = user.tensorblame("run", "-o", "trace", *flags, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert not (user.folder / "trace").exists()


def test_append_adds_to_a_trace_and_a_failed_start_takes_nothing(user):
    user.run(COUNTING, flags=["-o", "trace"])
    assert user.tensorblame("run", "-o", "trace", "--append", "--", "missing").returncode == 2
    user.run(COUNTING, flags=["-o", "trace", "--append"])
    assert user.why("trace")["ops"] == 60_002


def test_200_kills_lose_nothing(user):
    result = user.call(sys.executable, PROGRAMS / "kills.py", 200)
    assert result.returncode == 0, result.stderr[-2000:]
    assert 0 < int(result.stdout) < 200


def test_a_crash_behind_a_shell_is_a_death(user):
    user.write("import ctypes, torch; torch.ones(1); ctypes.string_at(0)")
    result = user.tensorblame("run", "--", "sh", "-c", f"{sys.executable} program.py; exit $?")
    assert "died: process" in result.stderr
    assert user.why()["state"] == "died"


def test_a_full_disk_costs_one_message(user):
    user.write(COUNTING + "    print((-x).sqrt().item())")
    (user.folder / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=1m small disk || exit
        {EXECUTABLE} run -o disk/trace -- {sys.executable} program.py
        cp -r disk/trace saved
    """
    result = user.call("unshare", "--map-root-user", "--mount", "sh", "-c", script)
    assert result.stdout == "nan\n", result.stderr
    assert result.stderr.count("No space left on device. The trace ends here") == 1
    assert "sqrt of a negative number" in result.stderr
    verdict = user.why("saved")
    assert verdict["status"] == 2
    assert verdict["ops"] == len(user.json("stats", "saved")["tensors"]) > 1000


REPRODUCIBLE = {
    "small": "torch.tensor([[4.0, -1e-30]]).sqrt().tolist()",
    "backward": "x = torch.zeros(3).requires_grad_(); x.sqrt().sum().backward(); x.grad.tolist()",
    "cast": "(torch.ones(50, 50) * 1e5).t().half()",
    "in_place": "x = torch.arange(4.0); x.div_(x); x.tolist()",
    "mask": "torch.zeros(9, 9).masked_fill(torch.ones(9, 1) > 0, -torch.inf).softmax(-1).tolist()",
    "huge": "x = torch.ones(3000, 3000); x[7, 9] = -1; x.log().sum().item()",
    "product": "x = torch.full((3000, 3000), 1e20); (x @ x[:, :2]).sum().item()",
    "none": "torch.nn.functional.cross_entropy(torch.ones(2, 3), torch.full((2,), -100)).item()",
    "list": "x = [torch.ones(2), torch.zeros(2)]; torch._foreach_div_(x, x); x[1].tolist()",
}


@pytest.fixture(scope="module")
def culprits(tmp_path_factory):
    user = Workspace(tmp_path_factory.mktemp("culprits"))
    blocks = (f"with tensorblame.record({name!r}): {code}" for name, code in REPRODUCIBLE.items())
    user.call(sys.executable, user.write("\n".join(["import tensorblame, torch", *blocks])))
    return user


@pytest.mark.xdist_group("culprits")
@pytest.mark.parametrize("name", REPRODUCIBLE)
def test_a_repro_gives_the_bad_value_again(culprits, name):
    script = culprits.folder / f"{name}.py"
    assert culprits.tensorblame("why", name, "--repro", script).returncode == 1
    assert len(script.read_text().splitlines()) < 20
    result = culprits.call(sys.executable, script)
    assert result.returncode == 0, result.stderr
    bad = int(result.stdout.splitlines()[-1].split()[0])
    assert bad == (1 if name == "product" else culprits.why(name)["faults"][0]["bad"])
    again = culprits.tensorblame("why", name, "--repro", script)
    assert (again.returncode, "File exists" in again.stderr) == (2, True)


def test_a_repro_of_outside_data_is_refused(user):
    user.run("import torch; (torch.tensor([torch.nan, 1]) * 2).tolist()")
    result = user.tensorblame("why", "--repro", "repro.py")
    assert (result.returncode, "inputs were not kept" in result.stderr) == (2, True)
    assert not (user.folder / "repro.py").exists()
