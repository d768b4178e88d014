"""Wide comparisons of plain runs with recorded ones, each in its own process and on all threads."""

import sys

import pytest
from conftest import PROGRAMS

ARCHITECTURES = PROGRAMS / "jobs" / "architectures.py"
HOURS = 3600


@pytest.fixture(autouse=True)
def same_surroundings(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("PYTHONHASHSEED", "0")


def lines_of_both(user, program, *arguments, flags=()):
    """Each run has its own compile cache, or the second would not compile at all."""

    def options(name):
        return {"env": {"TORCHINDUCTOR_CACHE_DIR": str(user.folder / name)}, "timeout": 2 * HOURS}

    plain = user.call(sys.executable, program, *arguments, **options("plain"))
    assert plain.returncode == 0, plain.stderr[-3000:]
    recorded = user.run(program, *arguments, flags=flags, **options("recorded"))
    assert recorded.stdout.splitlines() == plain.stdout.splitlines(), recorded.stderr[-3000:]
    gaps = [gap["what"] for gap in user.why()["unobserved"]]
    assert not [what for what in gaps if "could not be recorded" in what or "a call into" in what]
    return plain.stdout.splitlines()


def jobs_in(lines):
    return sum(int(words[2]) for words in map(str.split, lines) if len(words) == 3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("form", ["eager", "spoilt", "traced"])
@pytest.mark.parametrize(
    ("database", "entries"), [("ops", 500), ("modules", 100), ("optimizers", 12)]
)
def test_pytorchs_databases(user, database, entries, form, dtype):
    lines = lines_of_both(user, PROGRAMS / "databases.py", database, form, dtype)
    assert len(lines) >= entries
    assert jobs_in(lines) >= 0.8 * entries


@pytest.mark.parametrize("database", ["ops", "modules", "optimizers"])
def test_pytorchs_databases_with_values_and_rules(user, database):
    flags = ["--level", "values", "--watch", "* if outlier_score > 1e9"]
    lines = lines_of_both(
        user, PROGRAMS / "databases.py", database, "spoilt", "float32", flags=flags
    )
    assert jobs_in(lines) > 100
    assert user.tensorblame("stats", "--csv").returncode == 0


@pytest.mark.parametrize(
    ("database", "names"),
    [
        (
            "ops",
            r"^(tanh|rsqrt|softmax|to|var|cumsum|bmm|nn.functional.(gelu|layer_norm|dropout))$",
        ),
        ("modules", r"^nn.(TransformerEncoderLayer|BatchNorm2d|RMSNorm)$"),
        ("optimizers", r"^Muon$"),
    ],
)
def test_some_of_them_under_inductor(user, database, names):
    lines = lines_of_both(user, PROGRAMS / "databases.py", database, "inductor", "bfloat16", names)
    assert jobs_in(lines) >= len(lines) > 0


def test_every_op_that_refuses_a_nan_makes_it_a_fault(user):
    result = user.call(sys.executable, PROGRAMS / "refusals.py")
    lines = result.stdout.splitlines()
    assert (result.returncode, [x for x in lines if x.startswith("missed")]) == (0, [])
    assert "blamed linalg.cholesky" in lines


@pytest.mark.parametrize(
    ("job", "dtype", "backend"),
    [
        ("infer", "float32", "none"),
        ("train", "float32", "none"),
        ("infer", "float16", "none"),
        ("train", "bfloat16", "none"),
        ("infer", "float16", "aot_eager"),
        ("train", "bfloat16", "aot_eager"),
    ],
)
def test_36_architectures_are_unchanged_and_raise_no_false_alarm(user, job, dtype, backend):
    lines = lines_of_both(user, ARCHITECTURES, job, dtype, backend)
    assert len(lines) == 36
    assert sum("fails" in line for line in lines) <= (0 if dtype == "float32" else 6), lines
    verdict = user.why()
    # Deformable DETR divides -0.5 by 1e-6 over padding, which does overflow float16.
    causes = {fault["cause"].partition(",")[0] for fault in verdict["faults"]}
    assert causes == ({"div overflows float16"} if dtype == "float16" else set())
    assert verdict["status"] == len(causes)
    assert backend != "none" or verdict["unobserved"] == []


def test_some_architectures_under_inductor(user):
    names = ["gemma2", "modernbert", "convnextv2_atto"]
    assert "fails" not in "".join(
        lines_of_both(user, ARCHITECTURES, "train", "bfloat16", "inductor", *names)
    )
    assert user.why()["status"] == 0


def test_a_compiled_bfloat16_fine_tune_with_forked_workers(user):
    program = PROGRAMS / "jobs" / "compiled_fine_tune.py"
    assert len(lines_of_both(user, program, "healthy")) == 7
    assert user.why()["status"] == 0
    user.run(program, "faulty", env={"TORCHINDUCTOR_CACHE_DIR": str(user.folder / "recorded")})
    (fault,) = user.why()["faults"]
    assert (fault["source"].endswith("# fault"), fault["step"]) == (True, 3)
