"""Times gpt2_step.py plainly, under tensorblame, and under the peers.

The processes take turns on the CPU, so that all of them see the same machine.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOAD = Path(__file__).with_name("gpt2_step.py")
TENSORBLAME = str(Path(sys.executable).with_name("tensorblame"))

RUN_WORKLOAD = f"import runpy; runpy.run_path({str(WORKLOAD)!r}, run_name='__main__')"
PEERS = {
    "detect_anomaly": "import torch; torch.autograd.set_detect_anomaly(True)",
    "DebugUnderflowOverflow": (
        "import torch; from transformers import GPT2LMHeadModel as M\n"
        "from transformers.debug_utils import DebugUnderflowOverflow as D\n"
        "init = M.__init__\n"
        "M.__init__ = lambda self, *args: (init(self, *args), D(self)) and None"
    ),
}


def take_turns(commands: dict[str, list[str]], turn: float) -> dict[str, tuple[float, float]]:
    """Return each command's median step in seconds, and its peak memory in MiB."""
    running = {
        name: subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
        )
        for name, command in commands.items()
    }
    for process in running.values():
        os.killpg(process.pid, signal.SIGSTOP)
    results = {}
    while running:
        for name, process in list(running.items()):
            os.killpg(process.pid, signal.SIGCONT)
            time.sleep(turn)
            finished, status, usage = os.wait4(process.pid, os.WNOHANG)
            if not finished:
                os.killpg(process.pid, signal.SIGSTOP)
                continue
            if status != 0:
                sys.exit(f"{name} failed")
            output = running.pop(name).communicate()[0]
            results[name] = json.loads(output)["seconds"], usage.ru_maxrss / 1024
    return results


def measure(size: str, turn: float, rounds: int, peers: dict[str, str]) -> None:
    runs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as trace:
            plain = [sys.executable, str(WORKLOAD), size]
            commands = {
                "plain": plain,
                "tensorblame": [TENSORBLAME, "run", "-o", f"{trace}/stats", "--", *plain],
                "with sketches": [
                    TENSORBLAME,
                    "run",
                    "-o",
                    f"{trace}/sketch",
                    "--level",
                    "sketch",
                    "--",
                    *plain,
                ],
            }
            for name, setup in peers.items():
                commands[name] = [sys.executable, "-c", f"{setup}\n{RUN_WORKLOAD}", size]
            runs.append(take_turns(commands, turn))
    for name in commands:
        ratios = sorted(run[name][0] / run["plain"][0] for run in runs)
        seconds = sorted(run[name][0] for run in runs)[rounds // 2]
        memory = sorted(run[name][1] - run["plain"][1] for run in runs)[rounds // 2]
        print(
            f"{size:<6}{name:<24}{seconds * 1e3:8.1f} ms{ratios[rounds // 2]:7.2f}x"
            f" ({ratios[0]:.2f} to {ratios[-1]:.2f}){memory:+7.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        subprocess.run(
            [TENSORBLAME, "run", "--", sys.executable, "-c", "import torch; torch.ones(1)"]
        )
        chosen = {} if "--no-peers" in sys.argv else PEERS
        print("a GPT-2 training step: median of 5 rounds, with the range")
        # A turn is several steps long, so that the median step is one that was not interrupted.
        if "small" not in sys.argv:
            measure("tiny", 0.15, 5, chosen)
        if "tiny" not in sys.argv:
            measure("small", 2.5, 5, chosen)
