"""Run clang-tidy over all our C and C++, the parts that users compile too: tidy.py BUILD_FOLDER."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
BUILD = Path(sys.argv[1]).resolve()
FOLDERS = ("adapters", "bench", "examples", "python", "src", "tests")
# These are compiled as one unit, and are checked so too: their libraries take long to parse.
UNITS = (ROOT / "adapters" / "torch", ROOT / "src" / "cli")


def unit_of(folder: Path) -> Path:
    unit = BUILD / f"{folder.name}_unit.cpp"
    sources = sorted(folder.glob("*.cpp"))
    unit.write_text("".join(f'#include "{source}"  // NOLINT\n' for source in sources))
    return unit


def tidy(source: Path) -> bool:
    program = Path(sys.executable).with_name("clang-tidy")
    command = [str(program), "--quiet", f"--config-file={ROOT}/.clang-tidy", str(source)]
    if source.parent == BUILD or {"examples", "programs"} & set(source.relative_to(ROOT).parts):
        torch_headers = Path(sysconfig.get_path("platlib"), "torch", "include")
        libraries = (torch_headers, BUILD / "deps" / "include", BUILD / "generated")
        command += ["--", "-std=c11" if source.suffix == ".c" else "-std=c++20", "-DNDEBUG"]
        command += ['-DTENSORBLAME_VERSION=""', '-DTENSORBLAME_PYTHON_VERSION=""']
        command += [f"-I{ROOT}/include", f"-I{ROOT}/src", *(f"-isystem{x}" for x in libraries)]
    else:
        command += ["-p", str(BUILD), "--extra-arg=-Wno-error"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    # test_ggml.py checks those that need ggml's headers.
    elsewhere = (*UNITS, ROOT / "tests" / "programs" / "ggml")
    sources = [unit_of(folder) for folder in UNITS]
    sources += [p for p in files if p.suffix in (".c", ".cpp") and p.parent not in elsewhere]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(tidy, sources))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    sys.exit(not all(passed))
