"""Times `summarize` from Python on one thread, beside the same numbers from NumPy and PyTorch."""

import timeit
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

import tensorblame


def with_numpy(x: Any) -> object:
    x = np.abs(x) if x.dtype.kind == "c" else x
    counts = np.isnan(x).sum(), np.isposinf(x).sum(), np.isneginf(x).sum()
    finite = x[np.isfinite(x)] if any(counts) else x
    if finite.size == 0:
        return counts
    if finite.itemsize < 4:
        finite = finite.astype(np.float32)
    size = np.abs(finite)
    signs = np.count_nonzero(finite), np.count_nonzero(finite < 0)
    return (
        counts,
        signs,
        finite.min(),
        finite.max(),
        size.min(),
        size.mean(),
        finite.mean(),
        finite.std(),
    )


def with_torch(x: torch.Tensor) -> object:
    counts = x.isnan().sum(), x.isposinf().sum(), x.isneginf().sum()
    finite = x[x.isfinite()] if any(counts) else x
    size = finite.abs()
    signs = finite.count_nonzero(), (finite < 0).sum()
    return counts, signs, finite.aminmax(), size.min(), size.mean(), torch.std_mean(finite)


def best(function: Callable[[Any], object], argument: object, calls: int) -> float:
    return min(timeit.repeat(lambda: function(argument), number=calls, repeat=3)) / calls


def ours(x: object) -> object:
    return tensorblame.summarize(x, threads=1)


def main() -> None:
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    print(f"{'from Python, 256 MiB, GB/s':<38}{'ours':>8}{'NumPy':>8}{'PyTorch':>8}  vs best")
    for dtype in (np.float64, np.float32, np.float16, ml_dtypes.bfloat16):
        x = np.tile(random.standard_normal(1 << 20).astype(dtype), 256 // np.dtype(dtype).itemsize)
        tensor = torch.from_numpy(x.view(np.uint8)).view(getattr(torch, x.dtype.name))
        rates = [
            x.nbytes / 1e9 / seconds
            for seconds in (best(ours, x, 3), best(with_numpy, x, 1), best(with_torch, tensor, 1))
        ]
        columns = "".join(f"{rate:8.1f}" for rate in rates)
        print(f"{x.dtype.name:<38}{columns}{rates[0] / max(rates[1:]):8.0f}x", flush=True)
    small = random.standard_normal(64).astype(np.float32)
    for name, value, peer in (
        ("NumPy", small, with_numpy),
        ("PyTorch", torch.tensor(small), with_torch),
    ):
        print(
            f"64 elements from {name}: {best(tensorblame.summarize, value, 20000) * 1e9:.0f} ns a "
            f"call, against {best(peer, value, 1000) * 1e9:.0f} ns"
        )


if __name__ == "__main__":
    main()
