"""The oldest and newest supported Python and PyTorch, each from a clean install."""

import subprocess

import pytest
from conftest import ROOT
from environments import conda


@pytest.mark.parametrize(("python", "torch"), [("3.10", "torch==2.10.*"), ("3.14", "torch")])
def test_the_verdicts_hold(python, torch):
    with_gil = [] if python == "3.10" else ["python-gil"]
    prefix = conda(f"python-{python}", f"python {python}.* *_cp*", "pip", *with_gil)
    interpreter = prefix / "bin" / "python"
    install = [interpreter, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, torch, "numpy", "pytest", "pytest-xdist", "transformers"], check=True)
    subprocess.run([*install, "--force-reinstall", "--no-deps", ROOT], check=True)
    tests = ["tests/python/test_verdicts.py", "tests/python/test_capture.py"]
    subprocess.run([interpreter, "-m", "pytest", "-q", "-n2", *tests], cwd=ROOT, check=True)
