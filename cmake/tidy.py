"""Run clang-tidy over all our C and C++, the parts that users compile too: tidy.py BUILD_FOLDER."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
FOLDERS = ("adapters", "bench", "examples", "python", "src", "tests")


def tidy(source: Path) -> bool:
    command = [str(Path(sys.executable).with_name("clang-tidy")), "--quiet", str(source)]
    if {"torch", "examples", "programs"} & set(source.relative_to(ROOT).parts):
        torch_headers = Path(sysconfig.get_path("platlib"), "torch", "include")
        standard = "-std=c11" if source.suffix == ".c" else "-std=c++20"
        command += ["--", standard, "-DNDEBUG", f"-I{ROOT}/include", f"-isystem{torch_headers}"]
    elif source.parent.name == "cli":  # The build knows these only as one unit.
        folders = [f"{sys.argv[1]}/deps/include", f"{sys.argv[1]}/generated"]
        command += [
            "--",
            "-std=c++20",
            '-DTENSORBLAME_VERSION=""',
            '-DTENSORBLAME_PYTHON_VERSION=""',
            f"-I{ROOT}/include",
            f"-I{ROOT}/src",
        ]
        command += [f"-isystem{folder}" for folder in folders]
    else:
        command += ["-p", sys.argv[1], "--extra-arg=-Wno-error"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    # test_ggml.py checks those that need ggml's headers.
    sources = [
        p for p in files if p.suffix in (".c", ".cpp") and p.parent != ROOT / "tests/programs/ggml"
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(tidy, sources))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    sys.exit(not all(passed))
