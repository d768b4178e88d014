"""The oldest and newest supported Python and PyTorch, each from a clean install."""

import subprocess
import sys

import pytest
from conftest import ROOT

CREATE_PYTHON = """
import asyncio, sys
from rattler import VirtualPackage, install, solve

async def create(version, prefix):
    specs = [f"python {version}.* *_cp*", "pip"]
    if version != "3.10":
        specs.append("python-gil")
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)

asyncio.run(create(*sys.argv[1:]))
"""


@pytest.mark.parametrize(("python", "torch"), [("3.10", "torch==2.10.*"), ("3.14", "torch")])
def test_the_verdicts_hold(python, torch):
    prefix = ROOT / "build" / f"python-{python}"
    interpreter = prefix / "bin" / "python"
    if not interpreter.exists():
        subprocess.run([sys.executable, "-c", CREATE_PYTHON, python, prefix], check=True)
    install = [interpreter, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, torch, "numpy", "pytest", "pytest-xdist", "transformers"], check=True)
    subprocess.run([*install, "--force-reinstall", "--no-deps", ROOT], check=True)
    tests = ["tests/python/test_verdicts.py", "tests/python/test_capture.py"]
    subprocess.run([interpreter, "-m", "pytest", "-q", "-n2", *tests], cwd=ROOT, check=True)
