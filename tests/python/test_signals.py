"""Each signal reaches the program once, however it was sent."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest
from conftest import EXECUTABLE

# Real-time signals queue, so none can hide behind another. The last is always delivered last.
COUNTED, REPORT = signal.SIGRTMIN + 1, signal.SIGRTMAX - 1
LISTENER = f"""
    import signal, sys
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    got = []
    print("ready", flush=True)
    while True:
        number = signal.sigwait(signal.valid_signals() - {{signal.SIGCHLD}})
        if number == {int(REPORT)}:
            print(*got, flush=True)
            got.clear()
        else:
            got.append(int(number))
"""
RUN = [str(EXECUTABLE), "run", "--", sys.executable, "program.py"]


def children_of(pid):
    return [int(x) for x in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@contextlib.contextmanager
def started(user, source):
    user.write(source)
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(RUN, cwd=user.folder, **options) as launcher:
        try:
            launcher.stdout.readline()
            yield launcher
        finally:
            launcher.kill()


def received(launcher):
    """The request goes through the launcher, and so comes after all that it has passed on."""
    launcher.send_signal(REPORT)
    return [int(word) for word in launcher.stdout.readline().split()]


def test_any_signal_to_the_command_is_passed_on(user):
    uncatchable = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
    numbers = [x for x in signal.valid_signals() - uncatchable if x <= COUNTED]
    with started(user, LISTENER) as launcher:
        for number in numbers:
            launcher.send_signal(number)
            assert received(launcher) == [number]


def test_a_signal_to_the_group_arrives_once(user):
    with started(user, LISTENER) as launcher:
        for _ in range(20):
            os.killpg(launcher.pid, COUNTED)
        launcher.send_signal(COUNTED)
        assert received(launcher) == [COUNTED] * 21


def test_a_signal_to_each_process_of_a_job_arrives_once(user):
    with started(user, LISTENER) as launcher:
        launcher.send_signal(COUNTED)
        assert received(launcher) == [COUNTED]
        for pid in [*children_of(launcher.pid), launcher.pid]:
            os.kill(pid, COUNTED)
        assert received(launcher) == [COUNTED]
        # So `pkill -f` finds the witness by the program's name, and not by ours.
        titles = [Path(f"/proc/{x}/cmdline").read_text() for x in children_of(launcher.pid)]
        assert all("program.py" in title and " run " not in title for title in titles)


def test_a_program_that_leaves_the_group_still_gets_its_signals(user):
    with started(user, "    import os; os.setpgrp()" + LISTENER) as launcher:
        os.killpg(launcher.pid, COUNTED)
        assert received(launcher) == [COUNTED]


def test_the_programs_death_is_ours(user):
    source = "import torch; print(torch.tensor(-1.0).sqrt().item(), flush=True); input()"
    user.write(source)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(RUN, cwd=user.folder, **pipes) as launcher:
        launcher.stdout.readline()
        assert user.why()["state"] == "running"
        launcher.terminate()
        assert launcher.wait(600) == -signal.SIGTERM
    verdict = user.why()
    assert (verdict["state"], len(verdict["faults"])) == ("died", 1)


@pytest.fixture
def shell(user):
    options = {"env": {**os.environ, "PS1": "prompt>"}, "encoding": "utf-8", "timeout": 600}
    with pexpect.spawn("bash", ["--norc"], cwd=user.folder, **options) as terminal:
        terminal.expect("prompt>")
        yield terminal


def test_ctrl_c_arrives_once(user, shell):
    user.write(LISTENER)
    shell.sendline(" ".join(RUN))
    shell.expect("ready\r\n")
    shell.sendintr()
    shell.expect_exact("^C")
    (launcher,) = children_of(shell.pid)
    os.kill(launcher, REPORT)
    shell.expect("\r\n")
    assert shell.before.split() == [str(int(signal.SIGINT))]
    os.kill(launcher, signal.SIGKILL)


def test_ctrl_z_stops_the_job_and_fg_goes_on(user, shell):
    user.write("print('ready'); print(input().upper())")
    shell.sendline(" ".join(RUN))
    shell.expect("ready\r\n")
    shell.sendcontrol("z")
    shell.expect("Stopped.*prompt>")
    shell.sendline("fg")
    shell.expect("program.py")
    shell.sendline("typed")
    shell.expect("TYPED")
