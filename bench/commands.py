"""Each command from start to exit, on an input and on ten times as much, beside a Python peer.

A peer's time leaves out the start of Python and its imports.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from files import TENSORBLAME, best
from summarize import with_numpy

Peer = Callable[[], object] | None


def make_inputs(scale: int) -> None:
    weight = np.random.default_rng(0).standard_normal((512, 1024), np.float32)
    weights = {f"layers.{i}.weight": weight + i for i in range(20 * scale)}
    safetensors.numpy.save_file(weights, "a.safetensors")
    safetensors.numpy.save_file({k: v * 1.0000001 for k, v in weights.items()}, "b.safetensors")
    torch.save({name: torch.from_numpy(x) for name, x in weights.items()}, "a.pt")
    np.savez("a.npz", allow_pickle=False, **weights)
    np.savez_compressed("z.npz", allow_pickle=False, **dict(list(weights.items())[: 2 * scale]))
    np.save("a.npy", np.tile(weight, (4 * scale, 1)))
    program = [sys.executable, str(Path(__file__).absolute().with_name("long_run.py")), "long"]
    steps = {"STEPS": str(600 * scale)}
    subprocess.run(
        [TENSORBLAME, "run", "-o", "trace", "--", *program],
        env=os.environ | steps,
        capture_output=True,
    )


def compare_files() -> object:
    a, b = (safetensors.numpy.load_file(f"{name}.safetensors") for name in "ab")
    return [
        (np.abs(error := a[k] - b[k]).max(), np.linalg.norm(error) / np.linalg.norm(a[k]))
        for k in a
    ]


def all_finite() -> object:
    return [np.isfinite(x).all() for x in safetensors.numpy.load_file("a.safetensors").values()]


COMMANDS: dict[str, Peer] = {
    "stats a.pt": lambda: [with_numpy(x.numpy()) for x in torch.load("a.pt", mmap=True).values()],
    "stats a.npz": lambda: [with_numpy(x) for x in np.load("a.npz").values()],
    "stats z.npz": lambda: [with_numpy(x) for x in np.load("z.npz").values()],
    "check a.safetensors": all_finite,
    "show a.npy": lambda: (with_numpy(x := np.load("a.npy")), np.histogram(x, 12)),
    "diff a.safetensors b.safetensors": compare_files,
    "export a.pt --to safetensors -o out": lambda: safetensors.numpy.save_file(
        {name: x.numpy() for name, x in torch.load("a.pt", mmap=True).items()}, "out"
    ),
    "export a.safetensors --to npz -o out": lambda: np.savez(
        "out.npz", allow_pickle=False, **safetensors.numpy.load_file("a.safetensors")
    ),
    # The peer here is the kernel's plain copy.
    "export a.safetensors --to safetensors -o out": lambda: shutil.copyfile("a.safetensors", "out"),
    "why trace": None,
    "check trace": None,
    "check trace -w count>1e9": None,
    "flow trace": None,
    "stats trace --csv": None,
    "stats trace --json": None,
    "export trace --to parquet -o out": None,
    "view trace --html out": None,
}


def time_of(job: Callable[[], object]) -> float:
    def afresh() -> float:
        subprocess.run(["rm", "-rf", "out", "out.npz"], check=True)
        return best(job, 1)

    return min(afresh(), afresh())


def measure(command: str, peer: Peer) -> tuple[float, float]:
    def run() -> None:
        result = subprocess.run(
            [TENSORBLAME, *command.split()], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        if result.returncode not in (0, 1):
            sys.exit(f"{command} failed with {result.returncode}: {result.stderr.decode()}")

    return time_of(run), time_of(peer) if peer else float("nan")


if __name__ == "__main__":
    torch.set_num_threads(1)
    rounds = []
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            make_inputs(scale)
            os.sync()
            rounds.append([measure(*entry) for entry in COMMANDS.items()])
    print(
        "40 MiB of weights or 123,000 ops, and ten times that: ms, and the speed-up over the peer"
    )
    for command, *times in zip(COMMANDS, *rounds, strict=True):
        cells = "".join(f"{ours * 1e3:9.1f}{theirs / ours:7.1f}x" for ours, theirs in times)
        print(f"{command:<46}{cells}".replace("nanx", "    "))
