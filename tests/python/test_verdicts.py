"""Whole programs with known answers, which are model-labelled."""

import json
import re

import pytest
from conftest import PROGRAMS

ANSWERS = json.loads((PROGRAMS / "nan" / "expected.json").read_text())


def programs_in(folder):
    paths = sorted((PROGRAMS / folder).glob("*.py"))
    assert paths
    return pytest.mark.parametrize("program", paths, ids=lambda path: path.stem)


def assert_silent(user, result):
    verdict = user.why()
    assert verdict["faults"] == [], result.stderr
    assert verdict["unobserved"] == []
    assert result.returncode == 0, result.stderr
    assert "fault:" not in result.stderr
    return verdict


@programs_in("nan")
def test_training_scripts(user, program):
    answer = ANSWERS[program.name]
    result = user.run(program)
    if not answer["faulty"]:
        assert assert_silent(user, result)["harmless"]
        return
    assert result.returncode == 1, result.stderr
    (fault,) = user.why()["faults"]
    assert (fault["file"], fault["phase"]) == (str(program), answer["phase"])
    assert fault["line"] in answer["lines"]
    assert any(op in fault["op"].lower() for op in answer["ops"])
    assert fault["step"] == answer["step"]
    assert f"{program}:{fault['line']}" in result.stderr


def check_marked_fault(user, program, *arguments):
    """The faulty line is marked `# fault: KEY=VALUE ...`, where op and cause are patterns."""
    result = user.run(program, *arguments)
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    fault = user.why()["faults"][0]
    marked = program.read_text().splitlines()[fault["line"] - 1]
    assert fault["file"] == str(program), result.stderr
    assert "# fault: " in marked, result.stderr
    found = {**fault, "reached": fault["reached"]["result"], "tensor": fault["reached"]["tensor"]}
    for key, value in (pair.split("=", 1) for pair in marked.split("# fault: ")[1].split()):
        if key in ("op", "cause", "remedy"):
            assert re.search(value, found[key]), result.stderr
        else:
            assert str(found[key]) == value, result.stderr


@programs_in("faulty")
def test_each_cause_is_placed(user, program):
    check_marked_fault(user, program)


def test_a_spawned_worker_is_blamed_like_a_forked_one(user):
    check_marked_fault(user, PROGRAMS / "faulty" / "data_loader_worker.py", "spawn")


@programs_in("healthy")
def test_no_false_alarm(user, program):
    assert_silent(user, user.run(program))
