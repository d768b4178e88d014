"""Times the health modes beside TensorFlow's: health.py [A PYTHON THAT HAS TENSORFLOW]."""

import subprocess
import sys

TIME = """
import timeit, numpy as np
x = np.random.default_rng(0).standard_normal(1 << 26, np.float32)
{setup}
for number, name in ((2, "CURT_HEALTH"), (4, "FULL_HEALTH")):
    print(x.nbytes / 1e9 / min(timeit.repeat(lambda: {call}, number=1, repeat=7)))
"""
OURS = TIME.format(setup="import tensorblame", call="tensorblame.health(x, name)")
THEIRS = TIME.format(
    setup="import tensorflow as tf; x32 = tf.constant(x)",
    call="tf.raw_ops.DebugNumericSummaryV2(input=x32, tensor_debug_mode=number)",
)


def rates(python: str, program: str) -> list[float]:
    output = subprocess.check_output([python, "-c", program], stderr=subprocess.DEVNULL)
    return [float(word) for word in output.split()]


if __name__ == "__main__":
    peer = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    both = rates(sys.executable, OURS), rates(peer, THEIRS)
    for mode, ours, theirs in zip(("CURT_HEALTH", "FULL_HEALTH"), *both, strict=True):
        print(f"{mode}, 256 MiB: {ours:.1f} GB/s; TensorFlow {theirs:.2f}, {ours / theirs:.1f}x")
