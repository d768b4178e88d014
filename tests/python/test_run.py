"""`run` leaves the program's world as it was, and is honest about what it saw."""

import os
import signal
import sys
import venv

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


@pytest.mark.parametrize(
    "start",
    [
        "[sys.executable, 'child.py'], env={}",
        "['env', '-i', sys.executable, 'child.py']",
        "[sys.executable, '-S', 'child.py'], env={'PYTHONPATH': ':'.join(sys.path)}",
    ],
)
def test_a_child_that_cannot_be_recorded_is_listed(user, start):
    wait_for_notice = "while not glob.glob('trace/notice-*'): time.sleep(0.01)"
    user.write(
        f"import glob, signal, time, torch; signal.alarm(120)\n{wait_for_notice}", "child.py"
    )
    source = f"{HEALTHY}; import subprocess, sys; subprocess.run({start}, check=True)"
    result = user.run(source, flags=["-o", "trace"])
    assert result.returncode == user.why()["status"] == 2
    assert "not observed: PyTorch in a process of" in result.stderr


def test_a_child_with_no_tensors_needs_no_recording(user):
    child = "[sys.executable, '-c', 'import time; time.sleep(0.5)']"
    result = user.run(f"{HEALTHY}; import subprocess, sys; subprocess.run({child}, env={{}})")
    assert (result.returncode, user.why()["unobserved"]) == (0, [])


def test_work_on_a_device_that_cannot_be_read_is_not_clean(user):
    source = """
        import torch, torch._lazy.ts_backend
        torch._lazy.ts_backend.init()
        for _ in range(100):
            x = -torch.ones(2)
        x.to("lazy").sqrt()
    """
    result = user.run(source)
    assert result.returncode == user.why()["status"] == 2
    assert "too little was seen to say" in result.stderr
    assert "not observed: tensors on the lazy device" in result.stderr


@pytest.mark.parametrize(("passes", "status"), [(0, 0), (1, 0), (50, 2)])
def test_tensors_with_no_values_count_once_they_are_most_of_the_work(user, passes, status):
    source = f"""
        import torch
        layers = [torch.nn.Linear(2, 2, device="meta") for _ in range(20)]
        torch.ones(2).exp().sum()
        for _ in range({passes}):
            torch.ones(2, device="meta").exp()
    """
    assert user.run(source).returncode == status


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


@pytest.fixture
def quick_compiler(user):
    """An environment whose compiler only copies the adapter that was built before."""
    assert user.run(HEALTHY).returncode == 0
    where = "from tensorblame._torch import native; print(native._path)"
    built = user.call(sys.executable, "-c", where).stdout.strip()
    script = f'#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done; head -c -32 {built} >"$2"'
    user.write(script, "c++").chmod(0o755)
    return {"CXX": str(user.folder / "c++"), "TENSORBLAME_CACHE": str(user.folder / "cache")}


def test_a_damaged_adapter_is_built_again(user, quick_compiler):
    user.run(FAULTY, env=quick_compiler)
    (adapter,) = user.folder.glob("cache/*.so")
    whole = adapter.read_bytes()
    for damaged in (b"", whole[:100_000], whole[:9000] + bytes(4096) + whole[13096:]):
        adapter.write_bytes(damaged)
        result = user.run(FAULTY, env=quick_compiler)
        assert (result.returncode, result.stdout) == (1, "nan\n")
        assert f"{adapter} is damaged" in result.stderr
    assert "building" not in user.run(FAULTY, env=quick_compiler).stderr


def on_a_small_disk(user, script, **options):
    """Runs a shell script with a file system of 1 MiB at ./disk."""
    (user.folder / "disk").mkdir()
    script = f"mount -t tmpfs -o size=1m small disk || exit\n{script}"
    return user.call("unshare", "--map-root-user", "--mount", "sh", "-c", script, **options)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [("mount -o remount,ro disk", "Read-only"), ("cat /dev/zero >disk/filler", "No space left")],
)
def test_a_cache_that_cannot_be_written_is_done_without(user, quick_compiler, spoil, cause):
    user.write(FAULTY)
    script = f"{spoil}; TENSORBLAME_CACHE=disk/cache {EXECUTABLE} run {sys.executable} program.py"
    result = on_a_small_disk(user, script, env=quick_compiler)
    assert (result.returncode, result.stdout) == (1, "nan\n")
    assert f"cannot keep the adapter in {user.folder}/disk/cache: {cause}" in result.stderr


@pytest.mark.parametrize("output", ["", "-o trace"])
@pytest.mark.parametrize(
    ("spoil", "mend", "cause"),
    [
        ("mount -o remount,ro .", "mount -o remount,rw .", "Read-only file system"),
        *(
            (f"head -c {1024 - room}K /dev/zero >filler", "rm filler", "No space left on device")
            for room in (0, 4, 8, 68)
        ),
    ],
)
def test_a_start_that_cannot_write_says_why_and_a_retry_works(user, output, spoil, mend, cause):
    run = f"{EXECUTABLE} run {output} -- echo ran; echo $?; echo >&2"
    script = f"cd disk; {spoil}; {run}; ls .tensorblame; {mend}; {run}; cat .tensorblame/.gitignore"
    result = on_a_small_disk(user, script)
    first, _, second = result.stderr.partition("\n\n")
    assert (cause in first, "-o DIR" in first) == (True, True), first
    assert "no op was recorded" in second
    assert result.stdout == "2\nran\n2\n*\n"


def test_a_trace_elsewhere_needs_no_room_here(user):
    user.write(FAULTY)
    run = f"{EXECUTABLE} run -o ../trace {sys.executable} ../program.py"
    assert on_a_small_disk(user, f"cd disk; cat /dev/zero >filler; {run}").returncode == 1


def test_a_command_that_never_ran_does_not_become_the_latest(user):
    user.run(FAULTY)
    user.tensorblame("run", "--", "no-such-program")
    assert user.why()["status"] == 1
    assert len(list(user.folder.glob(".tensorblame/2*"))) == 1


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
