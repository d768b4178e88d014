"""Times `tensorblame stats` on cached files, beside Python loops that get the same numbers."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import safetensors.numpy
from summarize import with_numpy, with_torch

TENSORBLAME = str(Path(sys.executable).with_name("tensorblame"))
RANDOM = np.random.default_rng(0)


def best(job: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def ours(path: str, rounds: int = 3) -> float:
    """From start to exit."""
    command = [TENSORBLAME, "stats", path]
    return best(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True), rounds)


def private_mib(path: str) -> float:
    process = subprocess.Popen([TENSORBLAME, "stats", path], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        _, _, rest = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")
        peak = max(peak, int(rest.split()[0]) if rest else 0)
    return peak / 1024


def compare(title: str, path: str, peers: dict[str, Callable[[], object]]) -> None:
    seconds = ours(path)
    print(f"{title}: {seconds:.3f} s, {private_mib(path):.0f} MiB private")
    for name, peer in peers.items():
        theirs = best(peer, 1)
        print(f"  {name}: {theirs:.2f} s, {theirs / seconds:.0f}x", flush=True)
    os.remove(path)


def each_tensor(path: str, framework: str, summarize: Callable[..., object]) -> None:
    with safetensors.safe_open(path, framework) as file:
        for name in file.keys():  # noqa: SIM118
            summarize(file.get_tensor(name))


def large_safetensors(dtype: str) -> None:
    path = "large.safetensors"
    weight = RANDOM.standard_normal((2048, 4096)).astype(dtype)
    safetensors.numpy.save_file({f"w{i}": weight for i in range(2**31 // weight.nbytes)}, path)
    peers: dict[str, Callable[[], object]] = {
        "NumPy": lambda: each_tensor(path, "np", with_numpy),
        "PyTorch": lambda: each_tensor(path, "pt", with_torch),
    }
    compare(f"2 GiB safetensors of {dtype}", path, peers)


def quantised(kind: str) -> None:
    path = "model.gguf"
    quantisation = gguf.GGMLQuantizationType[kind]
    block, size = gguf.GGML_QUANT_SIZES[quantisation]
    # Bytes under 64 make every float16 scale finite, wherever it sits in a block.
    blocks = RANDOM.integers(0, 64, (2048, 4096 // block * size), np.uint8)
    writer = gguf.GGUFWriter(path, "llama")
    for i in range(32):
        writer.add_tensor(f"w{i}", blocks, raw_dtype=quantisation)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    def with_gguf() -> None:
        for tensor in gguf.GGUFReader(path).tensors:
            with_numpy(gguf.dequantize(tensor.data, tensor.tensor_type))

    compare(f"GGUF of 2^28 weights in {kind}", path, {"gguf and NumPy": with_gguf})


def many_tensors(count: int) -> None:
    values = RANDOM.standard_normal(64).astype(np.float32)
    safetensors.numpy.save_file({f"w{i}": values for i in range(count)}, "many.safetensors")
    print(f"{count} tensors of 64 elements: {ours('many.safetensors', 7) * 1e3:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for count in (10, 10_000, 100_000):
            many_tensors(count)
        for kind in ("Q8_0", "Q4_K", "Q6_K", "IQ4_XS"):
            quantised(kind)
        for dtype in ("float32", "float16"):
            large_safetensors(dtype)
