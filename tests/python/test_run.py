"""`run` leaves the program's world as it was, and is honest about what it saw."""

import os
import signal
import subprocess
import sys
import venv

import pexpect
import pytest
from conftest import EXECUTABLE, PROGRAMS

HEALTHY = "import torch; torch.ones(2).sum()"
FAULTY = "import torch; print(torch.tensor(-1.0).sqrt().item())"


def test_streams_arguments_and_status_are_the_programs_own(user):
    source = """
        import sys, torch
        torch.ones(1)
        print(sys.argv[1:], sys.stdin.read())
        sys.exit(7)
    """
    result = user.run(source, "--help", "-o", "[a,b]", "--", "", "++", input="typed")
    assert result.stdout == "['--help', '-o', '[a,b]', '--', '', '++'] typed\n"
    assert result.returncode == 7


def test_the_programs_sitecustomize_and_path_are_kept(user):
    user.write("MARK = 'mine'", "extra/sitecustomize.py")
    source = "import sitecustomize, sys, torch; torch.ones(1); print(sitecustomize.MARK, sys.path)"
    env = {"PYTHONPATH": str(user.folder / "extra")}
    recorded = user.run(source, env=env)
    assert recorded.returncode == 0
    assert recorded.stdout == user.call(sys.executable, user.folder / "program.py", env=env).stdout
    assert recorded.stdout.startswith("mine")


def test_a_script_that_resets_pythonpath_is_still_recorded(user):
    user.write(FAULTY)
    command = f"PYTHONPATH=. {sys.executable} program.py"
    assert user.tensorblame("run", "sh", "-c", command).returncode == 1


def test_a_signal_reaches_the_program_and_its_death_is_ours(user):
    user.write(f"{FAULTY}; print(flush=True); import time; time.sleep(99)")
    command = [EXECUTABLE, "run", "--", sys.executable, "program.py"]
    with subprocess.Popen(command, cwd=user.folder, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert user.why()["state"] == "running"
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    verdict = user.why()
    assert (verdict["state"], len(verdict["faults"])) == ("died", 1)


def test_ctrl_c_arrives_once(user):
    user.write("""
        import signal, time
        calls = []
        signal.signal(signal.SIGINT, lambda *_: calls.append(1))
        print("ready")
        while not calls:
            time.sleep(0.01)
        time.sleep(0.3)
        print("interrupts:", len(calls))
    """)
    arguments = ["run", "--", sys.executable, "program.py"]
    terminal = pexpect.spawn(str(EXECUTABLE), arguments, cwd=user.folder)
    terminal.expect("ready")
    terminal.sendintr()
    terminal.expect(r"interrupts: (\d+)")
    assert terminal.match[1] == b"1"


def test_a_killed_program_keeps_every_op(user):
    source = """
        import os, torch
        x = torch.ones(1)
        for _ in range(5000):
            x = x + 1
        os.kill(os.getpid(), 9)
    """
    assert user.run(source).returncode == -signal.SIGKILL
    assert user.why()["ops"] == 5001


def test_stop_ends_the_program_at_the_fault(user):
    result = user.run(PROGRAMS / "nan" / "case_15.py", flags=["--stop"])
    assert result.returncode == 1
    assert result.stdout.splitlines()[-1].startswith("step 8 ")
    assert "exp overflows float32" in result.stderr


def test_stop_ends_a_program_that_ignores_it(user):
    user.write(FAULTY)
    command = f"{sys.executable} program.py; exec sleep 300"
    assert user.tensorblame("run", "--stop", "--", "sh", "-c", command).returncode == 1


def test_why_needs_only_the_trace(user):
    first = user.run(FAULTY, flags=["-o", "a/trace"])
    (user.folder / "program.py").unlink()
    (user.folder / "a/trace").rename(user.folder / "moved")
    again = user.tensorblame("why", "moved")
    assert again.returncode == 1
    assert again.stdout.split("\n\n1 fault")[0] in first.stderr
    assert FAULTY in again.stdout


def test_a_trace_is_never_overwritten(user):
    user.run(FAULTY, flags=["-o", "trace"])
    second = user.run(HEALTHY, flags=["-o", "trace"])
    assert second.returncode == 2
    assert "trace already exists" in second.stderr
    assert len(user.why("trace")["faults"]) == 1


def test_having_seen_nothing_is_not_clean(user):
    result = user.run("print('no tensors')")
    assert result.returncode == user.tensorblame("why").returncode == 2
    assert "no op was recorded" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--", "no-such-program"], "cannot run no-such-program: No such file"),
        (["run"], "command is required"),
        (["run", "--eagre", "--", "true"], "no option --eagre"),
        (["why"], "no run was recorded from this directory"),
        (["why", "missing"], "cannot open missing: No such file"),
        (["why", "."], "this folder holds no trace"),
        ([], "run"),
    ],
)
def test_mistakes_get_status_2_and_a_reason(user, arguments, message):
    result = user.tensorblame(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_python_without_tensorblame_says_how_to_get_it(user):
    venv.create(user.folder / "bare")
    user.write("", "torch.py")
    python = user.folder / "bare/bin/python"
    result = user.tensorblame("run", "--", python, "-c", "import torch; print('ran')")
    assert (result.returncode, result.stdout) == (2, "ran\n")
    assert f"{python} -m pip install tensorblame" in result.stderr


def test_no_compiler_is_explained_and_the_program_still_runs(user):
    env = {"PATH": "", "CXX": "", "TENSORBLAME_CACHE": str(user.folder / "cache")}
    result = user.run(FAULTY, env=env)
    assert (result.returncode, result.stdout) == (2, "nan\n")
    assert "found no C++ compiler" in result.stderr


def test_processes_that_start_together_build_the_adapter_once(user):
    user.write(HEALTHY)
    command = f"for i in 1 2 3; do {sys.executable} program.py & done; wait"
    env = {"TENSORBLAME_CACHE": str(user.folder / "cache")}
    result = user.tensorblame("run", "--", "sh", "-c", command, env=env)
    assert result.stderr.count("building the adapter") == 1
    assert user.why()["ops"] == 6


def test_a_disk_that_fails_leaves_the_program_running(user):
    source = """
        import resource, torch
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, -1))
        x = torch.ones(1)
        for _ in range(5000):
            x = x + 1
        print((-x).sqrt().item())
    """
    result = user.run(source)
    assert (result.returncode, result.stdout) == (2, "nan\n")
    assert result.stderr.count("The trace ends here") == 1
    assert "sqrt of a negative number" in result.stderr


def test_the_budget_bounds_the_trace_and_keeps_the_verdict(user):
    source = f"""
        {FAULTY}
        x = torch.ones(1)
        for _ in range(100_000):
            x = x + 1
    """
    user.run(source, flags=["-o", "trace", "--budget", "1MiB"])
    verdict = user.why()
    assert len(verdict["faults"]) == 1
    assert verdict["ops"] > 100_000 > verdict["ops_dropped"] > 50_000
    assert sum(path.stat().st_size for path in user.folder.glob("trace/*/ops-*")) <= 1 << 20


def test_hostile_names_stay_text(user):
    name = os.fsdecode(b"caf\xe9\x1b[2J\xe2\x82\xac.py")
    user.write(FAULTY + "  # \x1b[31m", name)
    result = user.tensorblame("run", "--", sys.executable, name)
    assert "\x1b" not in result.stderr
    assert r"caf\xe9\x1b[2J€.py:1" in result.stderr
    assert user.why()["faults"][0]["line"] == 1
