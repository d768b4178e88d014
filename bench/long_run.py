"""A run of 20 million ops with a late fault, and a trace of 1,024 simulated ranks."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = int(os.environ.get("STEPS", 100_000))
TENTH = STEPS // 10
RANKS = 1024


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def make_model() -> torch.nn.Module:
    layers = [(torch.nn.Linear(8, 8), torch.nn.Tanh()) for _ in range(16)]
    return torch.nn.Sequential(*(layer for pair in layers for layer in pair))


def train_long() -> None:
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    start = time.perf_counter()
    for step in range(STEPS):
        sign = -1 if step == STEPS - 500 else 1
        optimizer.zero_grad()
        loss = (model(torch.randn(4, 8)).square().mean() * sign).sqrt()
        loss.backward()
        optimizer.step()
        if step % TENTH == TENTH - 501:
            taken = (time.perf_counter() - start) / min(step + 1, TENTH)
            print(f"step {step}: {taken * 1e6:.0f} us a step, {resident_mib():.0f} MiB resident")
            start = time.perf_counter()


def train_as_rank(rank: int, model: torch.nn.Module) -> None:
    """PyTorch's fake backend moves nothing, so the NaN that it would bring is put in unseen."""
    dist.init_process_group("fake", rank=rank, world_size=RANKS)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(12):
        sign = -1 if (rank, step) == (700, 8) else 1
        optimizer.zero_grad()
        loss = (model(torch.randn(4, 8)).square().mean() * sign).sqrt()
        loss.backward()
        for gradient in (p.grad for p in model.parameters() if p.grad is not None):
            memory = gradient.numpy()
            dist.all_reduce(gradient)
            if step == 8:
                memory.fill(float("nan"))
        optimizer.step()


def simulate_ranks() -> None:
    __import__("torch.testing._internal.distributed.fake_pg")
    model = make_model()
    torch.optim.SGD(model.parameters())
    for rank in range(RANKS):
        if os.fork() == 0:
            train_as_rank(rank, model)
            os._exit(0)
        if rank % 2 == 1:
            os.wait()
            os.wait()


def measure(job: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        command = ["tensorblame", "run", "-o", str(trace), "--", sys.executable, __file__, job]
        subprocess.run(command, cwd=folder, stderr=subprocess.DEVNULL)
        size = sum(path.stat().st_size for path in trace.rglob("*"))
        start = time.perf_counter()
        verdict = subprocess.run(["tensorblame", "why", trace], capture_output=True, text=True)
        taken = time.perf_counter() - start
        print(f"{job}: {size / 2**20:.0f} MiB, why in {taken:.3f} s\n{verdict.stdout}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    if len(sys.argv) > 1:
        {"long": train_long, "ranks": simulate_ranks}[sys.argv[1]]()
    else:
        measure("long")
        measure("ranks")
