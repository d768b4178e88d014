"""Kills a recorded process after a random number of ops, many times, and checks each trace."""

import mmap
import os
import random
import signal
import sys
import time

import torch

import tensorblame


def work(trace, done, enough):
    parameter = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([parameter], lr=1e-4)
    with tensorblame.record(trace, budget=1 << 20):
        torch.tensor(-1.0).sqrt().item()
        count = torch.zeros((), dtype=torch.float64)
        while True:
            parameter.sum().backward()
            optimizer.step()
            for _ in range(20):
                count = count.add(1, alpha=1)
                done[0] += 1
            if done[0] > enough + 1000:  # A parent that is slow must not make every run a long one.
                signal.pause()


torch.set_num_threads(1)
torch.optim.SGD([torch.ones(1)])
with tensorblame.record("warm-up"):
    torch.ones(1)
random.seed(0)
evicted = 0
for number in range(int(sys.argv[1])):
    done = memoryview(mmap.mmap(-1, 8)).cast("q")
    # The budget fills at about 5,000. The signal lands wherever the child has got to by then.
    enough = int(10 ** random.uniform(0, 4.3))
    if (child := os.fork()) == 0:
        os.close(2)
        work(str(number), done, enough)
    while done[0] < enough:
        assert os.waitpid(child, os.WNOHANG) == (0, 0)
        time.sleep(0)
    os.kill(child, random.choice([signal.SIGKILL, signal.SIGSEGV]))
    os.waitpid(child, 0)

    source = tensorblame.open(str(number))
    verdict = source.why()
    assert (verdict["state"], len(verdict["faults"]), verdict["unobserved"]) == ("died", 1, [])
    counts = [item.max for item in source.select("add") if item.dtype == "float64"]
    assert counts[-1] in (done[0], done[0] + 1)
    indices = [item.index for item in source]
    assert len(set(indices)) == len(indices)
    # One stretch of the middle is dropped, and no other op is missing.
    holes = sum(b != a + 1 for a, b in zip([0, *counts], counts, strict=False))
    assert holes <= (verdict["ops_dropped"] > 0), number
    evicted += holes
print(evicted)
