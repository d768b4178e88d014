"""Times `compare` from Python on one thread, beside the same numbers from NumPy."""

from typing import Any

import ml_dtypes
import numpy as np
from summarize import best

import tensorblame


def with_numpy(pair: Any) -> object:
    bits = f"i{min(x.itemsize for x in pair)}"
    coarser = min(pair, key=lambda x: x.itemsize).dtype
    ranks = [x.astype(coarser, copy=False).view(bits) for x in pair]
    ranks = [np.where(x < 0, np.iinfo(bits).min - x, x).astype(np.int64) for x in ranks]
    a, b = (x.astype(np.float32) if x.itemsize < 4 else x for x in pair)
    agrees = (a == b) | (np.isnan(a) & np.isnan(b))
    error = np.where(agrees, 0, np.abs(a - b))
    norms = [np.linalg.norm(x) for x in (a, b, error)]
    outside = np.count_nonzero(error > 1e-8 + 1e-5 * np.abs(a))
    steps = np.abs(ranks[0] - ranks[1]).max()
    return error.argmax(), error.mean(), norms, np.vdot(a, b), outside, steps, agrees.argmin()


def ours(pair: Any) -> object:
    return tensorblame.compare(*pair, threads=1)


if __name__ == "__main__":
    print("compare from Python, one thread: GB/s over both arrays, and the speed-up over NumPy")
    for size, calls in ((64, 2000), (1 << 16, 50), (1 << 25, 1)):
        x = np.random.default_rng(0).standard_normal(size, np.float32)
        for dtypes in (("f8", "f8"), ("f4", "f4"), ("f4", ml_dtypes.bfloat16), ("f2", "f2")):
            pair = x.astype(dtypes[0]), (x * 1.01).astype(dtypes[1])
            seconds, theirs = best(ours, pair, calls), best(with_numpy, pair, calls)
            rate = (pair[0].nbytes + pair[1].nbytes) / seconds / 1e9
            label = f"{size} of {pair[0].dtype}, {pair[1].dtype}"
            print(f"{label:<36}{seconds * 1e6:10.1f} us{rate:7.1f}{theirs / seconds:7.0f}x")
