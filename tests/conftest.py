import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAMS = ROOT / "tests" / "programs"
DATA = ROOT / "tests" / "data"
EXECUTABLE = Path(sys.executable).with_name("tensorblame")


def strict_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def needs_gpu():
    """`make gpu-check` sets the variable, and then a missing GPU is a failure."""
    import torch

    is_skipped = not torch.cuda.is_available() and "TENSORBLAME_REQUIRE_GPU" not in os.environ
    return pytest.mark.skipif(is_skipped, reason="no GPU")


@dataclass
class Workspace:
    """A user's terminal, in an empty folder."""

    folder: Path

    def call(self, *command, env=None, timeout=600, **options):
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )

    def tensorblame(self, *arguments, **options):
        return self.call(EXECUTABLE, *arguments, **options)

    def write(self, source, name="program.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def run(self, program, *arguments, flags=(), **options):
        """Records a script, given as a path or as source."""
        path = program if isinstance(program, Path) else self.write(program)
        return self.tensorblame("run", *flags, "--", sys.executable, path, *arguments, **options)

    def json(self, *arguments):
        return strict_json(self.tensorblame(*arguments, "--json").stdout)

    def compile(self, source, *prefixes, flags=()):
        """Builds a C program against the installed library and others. Returns its path."""
        ours = self.call(sys.executable, "-m", "tensorblame").stdout.strip()
        for prefix in (ours, *prefixes):
            flags = [*flags, f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        built = self.call("cc", "-Wall", source, "-o", source.stem, *flags)
        assert (built.returncode, built.stderr) == (0, "")
        return self.folder / source.stem

    def why(self, *arguments):
        return self.json("why", *arguments)


@pytest.fixture
def user(tmp_path):
    return Workspace(tmp_path)
