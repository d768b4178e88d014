"""Plain and recorded runs on a GPU give the same bits."""

import sys

import pytest
from conftest import PROGRAMS, needs_gpu

pytestmark = needs_gpu()
REPEATABLE = {"PYTHONHASHSEED": "0", "CUBLAS_WORKSPACE_CONFIG": ":4096:8", "OMP_NUM_THREADS": "1"}


def lines_of_both(user, program, *arguments):
    def options(name):
        return {"env": REPEATABLE | {"TORCHINDUCTOR_CACHE_DIR": str(user.folder / name)}}

    plain = user.call(sys.executable, program, *arguments, **options("plain"))
    assert plain.returncode == 0, plain.stderr[-3000:]
    recorded = user.run(program, *arguments, **options("recorded"))
    differing = set(recorded.stdout.splitlines()) ^ set(plain.stdout.splitlines())
    assert not differing, (sorted(differing), recorded.stderr[-3000:])
    return plain.stdout.splitlines()


@pytest.mark.parametrize("form", ["compiled", "eager", "eager_attention", "ddp", "fsdp", "scaled"])
def test_a_language_model_trains_alike_with_no_alarm(user, form):
    assert len(lines_of_both(user, PROGRAMS / "jobs" / "gpu_training.py", form)) == 4
    verdict = user.why()
    assert (verdict["faults"], verdict["status"]) == ([], 0), verdict["unobserved"]


@pytest.mark.parametrize(
    ("database", "names"),
    [
        *(("ops", f"^[{letters}]") for letters in ("_a-f", "g-l", "m", "n", "o-zA-Z")),
        ("modules", ""),
        ("optimizers", ""),
    ],
)
def test_pytorchs_databases(user, database, names):
    arguments = (database, "cuda", "bfloat16", names)
    assert len(lines_of_both(user, PROGRAMS / "databases.py", *arguments)) > 10
