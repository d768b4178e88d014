"""Run clang-tidy over all our C and C++, the parts that users compile too: tidy.py BUILD_FOLDER.

It checks the units that the build compiles, each of which is mostly a whole folder.
"""

import json
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1].resolve()
BUILD = Path(sys.argv[1]).resolve()
FOLDERS = [ROOT / name for name in ("adapters", "bench", "python", "src", "tests")]


def gcc_folder() -> Path:
    """Left alone, Clang takes the standard library of the system's own GCC, which may be older."""
    compiler = json.loads((BUILD / "compile_commands.json").read_text())[0]["command"].split()[0]
    library = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True)
    return Path(library.strip()).parent


def units_of_build() -> list[Path]:
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    paths = {Path(command["file"]) for command in commands}
    return [x for x in paths if x.parent.name == "Unity" or any(map(x.is_relative_to, FOLDERS))]


def other_units() -> list[Path]:
    """What users compile, and the stub for a build without CUDA."""
    adapter = BUILD / "torch_unit.cpp"
    sources = sorted((ROOT / "adapters" / "torch").glob("*.cpp"))
    adapter.write_text("".join(f'#include "{source}"\n' for source in sources))
    programs = [*(ROOT / "examples").rglob("*"), *(ROOT / "tests" / "programs").rglob("*")]
    # test_ggml.py checks those that need ggml's headers.
    programs = [x for x in programs if x.suffix in (".c", ".cpp") and x.parent.name != "ggml"]
    return [adapter, *programs, *(ROOT / "src").rglob("no_backend.cpp")]


def flags_outside_build(source: Path) -> list[str]:
    torch_headers = Path(sysconfig.get_path("platlib"), "torch", "include")
    standard = "-std=c23" if source.suffix == ".c" else "-std=c++20"
    libraries = (f"-isystem{x}" for x in (torch_headers, BUILD / "deps" / "include"))
    return ["--", standard, "-DNDEBUG", f"-I{ROOT}/include", f"-I{ROOT}/src", *libraries]


def tidy(source: Path, flags: list[str]) -> bool:
    program = Path(sys.executable).with_name("clang-tidy")
    options = [f"--config-file={ROOT}/.clang-tidy", f"--extra-arg=--gcc-install-dir={gcc_folder()}"]
    command = [str(program), "--quiet", *options, str(source), *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    jobs = {source: flags_outside_build(source) for source in other_units()}
    jobs |= {source: ["-p", str(BUILD), "--extra-arg=-Wno-error"] for source in units_of_build()}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(tidy, jobs, jobs.values()))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} units are clean")
    sys.exit(not all(passed))
