"""The programs with known answers, on a GPU."""

import json

import pytest
from conftest import PROGRAMS, needs_gpu

pytestmark = needs_gpu()
ANSWERS = json.loads((PROGRAMS / "nan" / "expected.json").read_text())


def run_on_gpu(user, program, **options):
    # Under site-packages, the launcher's own lines are not taken for the program's.
    launcher = user.write((PROGRAMS / "on_gpu.py").read_text(), "site-packages/on_gpu.py")
    return user.run(launcher, program, **options)


def programs_in(folder):
    paths = sorted((PROGRAMS / folder).glob("*.py"))
    return pytest.mark.parametrize("program", paths, ids=lambda path: path.stem)


@pytest.mark.parametrize("name", ANSWERS)
def test_training_scripts(user, name):
    result, answer = run_on_gpu(user, PROGRAMS / "nan" / name), ANSWERS[name]
    faults = user.why()["faults"]
    assert (result.returncode, len(faults)) == (answer["faulty"],) * 2, result.stderr
    for fault in faults:
        assert (fault["line"] in answer["lines"], fault["phase"]) == (True, answer["phase"])


@programs_in("faulty")
def test_each_cause_is_placed(user, program):
    result = run_on_gpu(user, program)
    faults = user.why()["faults"]
    assert faults, result.stderr
    assert "# fault: " in program.read_text().splitlines()[faults[0]["line"] - 1], result.stderr


@programs_in("healthy")
def test_no_false_alarm(user, program):
    result = run_on_gpu(user, program)
    assert (result.returncode, user.why()["unobserved"]) == (0, []), result.stderr


@pytest.mark.parametrize("blocking", ["0", "1"])
@pytest.mark.parametrize(
    "use",
    [
        "torch.multinomial(x, 1).item()",
        "torch.nn.functional.binary_cross_entropy(x, torch.ones(2)).item()",
        "torch.ones(3)[x.long()].sum().item()",
        "torch.linalg.cholesky(x.diag())",
        "x.tolist()",
        "torch.save(x, 'x.pt')",
        "assert x.isfinite().all()",
    ],
)
def test_a_nan_that_is_refused_or_read_out(user, use, blocking):
    program = user.write(f"import torch\nx = (torch.arange(2.0) - 0.5).sqrt()\n{use}\n")
    result = run_on_gpu(user, program, env={"CUDA_LAUNCH_BLOCKING": blocking})
    assert [fault["op"] for fault in user.why()["faults"]] == ["aten::sqrt"], result.stderr
