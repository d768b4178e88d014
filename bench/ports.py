"""Times llama.cpp plainly, under tensorblame, and under its own debugging tool."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TENSORBLAME = Path(sys.executable).with_name("tensorblame")
TESTS = Path(__file__).parents[1] / "tests"
GPT2 = TESTS / "programs/port/gpt2.py"


def output_of(*command: object, folder: str) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=True).stdout


def main(folder: str) -> None:
    find = "from environments import llama_cpp; print(llama_cpp() / 'bin')"
    programs = Path(output_of(sys.executable, "-c", find, folder=str(TESTS)).strip())
    print("llama-bench on GPT-2 (124M): recorded time over plain, the median of 5 rounds")
    for kind in ("f16", "q8_0"):
        output_of(sys.executable, GPT2, "gguf", "model.gguf", kind, folder=folder)
        for threads in (1, 2):
            bench = [programs / "llama-bench", "-m", "model.gguf", "-t", threads, "-o", "json"]
            bench += ["-p", 128, "-n", 16, "-r", 2]
            rounds = [
                [
                    [min(x["samples_ns"]) for x in json.loads(output_of(*command, folder=folder))]
                    for command in (bench, [TENSORBLAME, "run", "--", *bench])
                ]
                for _ in range(5)
            ]
            prompt, tokens = (statistics.median(b[i] / a[i] for a, b in rounds) for i in (0, 1))
            print(f"{kind:<5} {threads} threads: prompt {prompt:.2f}x, generation {tokens:.2f}x")

    prompt_run = ["-m", "model.gguf", "-p", "word " * 127, "-c", 256]
    plain = [programs / "llama-completion", *prompt_run, "-n", 1, "-no-cnv", "--no-warmup"]
    for name, command in {
        "plain": plain,
        "tensorblame": [TENSORBLAME, "run", "--", *plain],
        "llama-eval-callback": [programs / "llama-eval-callback", *prompt_run],
    }.items():
        start = time.perf_counter()
        output_of(*command, folder=folder)
        print(f"one prompt, start to exit: {name:<20}{time.perf_counter() - start:6.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
