"""Compiles the adapter against the user's own torch, once, into a cache."""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch

from tensorblame import _core

_PACKAGE = Path(_core.__file__).parent
_SOURCES = _PACKAGE / "adapters" / "torch"
_TORCH = Path(torch.__file__).parent
_OLDEST_TORCH = "2.10.0a0"


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("TENSORBLAME_CACHE") or Path(home, "tensorblame"))


def _file_name() -> str:
    """Differs whenever anything that the binary depends on does."""
    build = (torch.__version__, torch.version.git_version, torch.compiled_with_cxx11_abi())
    digest = hashlib.sha256(repr((build, platform.machine(), platform.libc_ver())).encode())
    for source in sorted([*_SOURCES.iterdir(), *(_PACKAGE / "include/tensorblame").iterdir()]):
        digest.update(source.read_bytes())
    return f"torch-{torch.__version__}-{digest.hexdigest()[:16]}.so"


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise _core.Error(
        f"found no C++ compiler ({chosen[0] if chosen else 'c++, g++ or clang++'}) to build the "
        "adapter with. Install one with C++20, as in `apt install g++`, or point CXX at one."
    )


def _compile(target: Path) -> None:
    compiler = _compiler()
    command = [
        *compiler,
        *(
            "-std=c++20",
            "-O2",
            "-DNDEBUG",
            "-shared",
            "-fPIC",
            "-fvisibility-inlines-hidden",
            "-fno-plt",
            "-fno-semantic-interposition",
            "-Wl,-Bsymbolic-functions",
        ),
        *([] if torch.distributed.is_available() else ["-DTENSORBLAME_NO_C10D"]),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-I", str(_PACKAGE / "include"), "-isystem", str(_TORCH / "include")),
        *("-I", str(_SOURCES), "-x", "c++", "-", "-o", str(target)),
        *("-L", str(_PACKAGE / "lib"), "-L", str(_TORCH / "lib")),
        *("-ltensorblame", "-ltorch_cpu", "-lc10", "-ldl"),
    ]
    # As one unit, so that torch's headers are parsed once.
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(_SOURCES.glob("*.cpp")))
    result = subprocess.run(
        command, input=unit, capture_output=True, text=True, errors="replace", cwd=target.parent
    )
    if "No space left on device" in result.stderr:
        raise _core.Error(
            f"{target.parent.parent} has no room to build the adapter in. Free some, or set TMPDIR."
        )
    # A program that ignores SIGCHLD gets a status of 0 from every child.
    if result.returncode != 0 or not target.exists():
        raise _core.Error(
            f"{compiler[0]} could not build the adapter for torch {torch.__version__}. It needs "
            f"C++20 (GCC 11 or Clang 14); CXX chooses the compiler.\n{result.stderr[-3000:]}"
        )


def _seal(library: bytes) -> bytes:
    """Loading a file that is cut short kills the process, so a checksum ends each one."""
    return hashlib.sha256(library).digest()


def _is_whole(cached: Path) -> bool:
    try:
        contents = cached.read_bytes()
    except OSError:
        return False
    length = len(contents) - len(_seal(b""))
    return _seal(contents[:length]) == contents[length:]


def _store(built: Path, cached: Path) -> None:
    partial = cached.with_suffix(f".{os.getpid()}.partial")
    try:
        library = built.read_bytes()
        cached.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(library + _seal(library))
        partial.replace(cached)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        _core.say(
            f"cannot keep the adapter in {cached.parent}: {error.strerror}. It is built for each "
            "process until TENSORBLAME_CACHE names a folder that can be written."
        )


@contextmanager
def built_adapter() -> Iterator[Path]:
    """Yield the adapter's path. Of several processes that start at once, one builds it."""
    if torch.__version__ < _OLDEST_TORCH:
        raise _core.Error(f"torch {torch.__version__} is too old: install 2.10 or later.")
    cached = _cache_folder().absolute() / _file_name()
    if _is_whole(cached):
        yield cached
        return
    with ExitStack() as stack:
        with suppress(OSError):  # As in a container with a read-only home.
            cached.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(cached.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
        if _is_whole(cached):
            yield cached
            return
        if os.path.exists(cached):
            _core.say(f"{cached} is damaged or cannot be read")
        _core.say(f"building the adapter for torch {torch.__version__}, once...")
        built = Path(stack.enter_context(tempfile.TemporaryDirectory()), cached.name)
        _compile(built)
        _store(built, cached)
        # The folder for temporary files often forbids running what is in it.
        yield cached if _is_whole(cached) else built
