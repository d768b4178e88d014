"""Large installs, each in its own folder under build/, made on first use."""

import subprocess
import sys

from conftest import ROOT

CREATE_CONDA = """
import asyncio, sys
from rattler import VirtualPackage, install, solve

async def create(prefix, *specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)

asyncio.run(create(*sys.argv[1:]))
"""


def conda(name, *specs):
    prefix = ROOT / "build" / name
    if not prefix.exists():
        subprocess.run([sys.executable, "-c", CREATE_CONDA, prefix, *specs], check=True)
    return prefix


def python_with(name, *packages):
    prefix = ROOT / "build" / name
    if not prefix.exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
    python = prefix / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python
