"""Times `summarize` and the recording of a GPT-2 (124M) step on a GPU, beside their peers.

`gpu.py cpu` tries the script itself, at a small size.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import tensorblame

DEVICE = sys.argv[1] if len(sys.argv) > 1 else "cuda"
LAYERS, BATCH, TOKENS, BYTES = (12, 8, 1024, 1 << 30) if DEVICE == "cuda" else (1, 1, 8, 1 << 20)
WIDTH, HEADS, VOCABULARY = 768, 12, 50304


def seconds(work: Callable[[], object], calls: int = 10) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.ones(1, device=DEVICE).item()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def with_torch(x: Tensor) -> object:
    counts = x.isnan().sum(), x.isposinf().sum(), x.isneginf().sum(), (x < 0).sum()
    size = x.abs()
    return counts, x.count_nonzero(), x.aminmax(), size.min(), size.mean(), torch.std_mean(x)


def time_summarize(dtype: torch.dtype) -> None:
    x = torch.randn(BYTES // dtype.itemsize, device=DEVICE, dtype=dtype)
    read = min(seconds(x.view(torch.float32).sum), seconds(x.view(torch.int64).max))
    ours, theirs = seconds(lambda: tensorblame.summarize(x)), seconds(lambda: with_torch(x), 2)
    print(
        f"summarize {dtype}: {BYTES / ours / 1e9:.0f} GB/s, "
        f"{read / ours:.0%} of a plain read, {theirs / ours:.1f}x PyTorch"
    )


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU("tanh"),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.attend(x).view(BATCH, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).reshape(x.shape))
        result: Tensor = x + self.mlp(x)
        return result


def time_training() -> None:
    words = nn.Embedding(VOCABULARY, WIDTH, device=DEVICE)
    places = nn.Parameter(torch.zeros(TOKENS, WIDTH, device=DEVICE))
    body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH)).to(DEVICE)
    nn.init.normal_(words.weight, std=0.02)
    optimizer = torch.optim.AdamW([words.weight, places, *body.parameters()], lr=1e-4)
    ids = torch.randint(VOCABULARY, (BATCH, TOKENS), device=DEVICE)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            logits = functional.linear(body(words(ids) + places), words.weight)
            loss = functional.cross_entropy(logits.flatten(0, 1), ids.roll(-1, 1).flatten())
        torch.autograd.backward(loss)
        optimizer.step()

    plain = seconds(step, 3)
    print(f"GPT-2 step, bf16, {BATCH} x {TOKENS}: {plain * 1e3:.1f} ms")
    with tempfile.TemporaryDirectory() as folder, tensorblame.record(folder):
        print(f"  tensorblame {seconds(step, 3) / plain:.2f}x")
    with torch.autograd.set_detect_anomaly(True):
        print(f"  detect_anomaly {seconds(step, 3) / plain:.2f}x")


if __name__ == "__main__":
    time_summarize(torch.float32)
    time_summarize(torch.bfloat16)
    time_training()
