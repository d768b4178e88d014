"""Every dtype, layout and kind of data from Python, on one thread, beside the fastest peer.

A row gives the speed-up on 64 elements, on 2^19, and on ten times that, and after each of the last
two, the rate as a share of a plain read of the same span of memory. A row marked * has a size where
it is under 2x and under 80% of that read.
"""

import contextlib
import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import compare
import ml_dtypes
import numpy as np
import summarize
import torch

import tensorblame

SHAPES = [(8, 8), (512, 1024), (5120, 1024)]
FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
OTHERS = [np.int64, np.int32, np.int16, np.int8, np.uint8, np.bool_, np.complex64, np.complex128]
Job = Callable[[Any], object]

VARIANTS: dict[str, Job] = {
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[:, 1:-2],
    "every second": lambda x: x[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "causal mask": lambda x: np.where(np.tri(*x.shape, dtype=np.bool_), x, -np.inf).astype(x.dtype),
    "all NaN": lambda x: np.full_like(x, np.nan),
    "last is NaN": lambda x: np.append(x.flat[:-1], x.dtype.type("nan")).reshape(x.shape),
}


def seconds(job: Job, argument: object) -> float:
    once = timeit.timeit(lambda: job(argument), number=1)
    calls = max(1, int(0.002 / once))
    repeats = 1 if once > 0.02 else 3
    return min(timeit.repeat(lambda: job(argument), number=calls, repeat=repeats)) / calls


def as_tensor(x: Any) -> torch.Tensor:
    bits = x.view(f"i{x.itemsize}") if x.dtype.kind == "V" else x
    return torch.from_numpy(bits).view(getattr(torch, x.dtype.name))


def caught(check: Job) -> Job:
    def job(x: object) -> None:
        with contextlib.suppress(AssertionError, tensorblame.NumericsError):
            check(x)

    return job


def check_with_numpy(x: Any) -> None:
    assert np.isfinite(x).all()


def check_with_torch(x: torch.Tensor) -> None:
    assert x.isfinite().all()


def jobs_on(x: Any) -> Iterator[tuple[str, Job, list[tuple[Job, object]]]]:
    """Each of ours takes `x`, and each peer its own form of it."""
    tensor = as_tensor(x)
    yield "summarize", summarize.ours, [(summarize.with_numpy, x), (summarize.with_torch, tensor)]
    if x.dtype.type in FLOATS[:4]:
        other = (x * 1.01).astype(x.dtype)
        yield "compare", lambda x: compare.ours((x, other)), [(compare.with_numpy, (x, other))]
        peers = [(caught(check_with_numpy), x), (caught(check_with_torch), tensor)]
        yield "check_numerics", caught(tensorblame.check_numerics), peers


def fastest(peers: list[tuple[Job, object]]) -> float:
    times = []
    for job, argument in peers:
        try:
            times.append(seconds(job, argument))
        except (RuntimeError, TypeError, ValueError):
            continue  # PyTorch has no kernel for this dtype, or no answer with no finite element.
    return min(times, default=float("nan"))


def plain_read(x: Any) -> float:
    low, high = np.lib.array_utils.byte_bounds(x)
    return seconds(np.max, np.ones(high - low, np.uint8))


def report(label: str, arrays: list[Any]) -> None:
    for cases in zip(*map(jobs_on, arrays), strict=True):
        columns, is_slow = "", False
        for (name, job, peers), x in zip(cases, arrays, strict=True):
            ours = seconds(job, x)
            ratio = fastest(peers) / ours
            share = 0 if x.size <= 64 else plain_read(x) / ours * (2 if name == "compare" else 1)
            columns += f"{ratio:9.1f}x" + (f"{share:6.0%}" if share else "")
            is_slow |= ratio < 2 and share < 0.8
        print(f"{cases[0][0]:<16}{label:<24}{columns}{' *' * is_slow}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    values = [np.random.default_rng(1).standard_normal(shape) * 9 for shape in SHAPES]
    for dtype in FLOATS + OTHERS:
        report(np.dtype(dtype).name, [x.astype(dtype) for x in values])
    for dtype in (np.float32, ml_dtypes.bfloat16):
        for variant, make in VARIANTS.items():
            report(f"{np.dtype(dtype).name}, {variant}", [make(x.astype(dtype)) for x in values])
