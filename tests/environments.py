"""Large installs, each in its own folder under build/, made on first use."""

import fcntl
import subprocess
import sys

from conftest import ROOT


def conda(name, *specs):
    prefix = ROOT / "build" / name
    prefix.parent.mkdir(exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not prefix.exists():
            script = ROOT / "cmake" / "conda_prefix.py"
            subprocess.run([sys.executable, script, prefix, *specs], check=True)
    return prefix


def llama_cpp(release=9222):
    return conda(f"llama.cpp-{release}", f"llama.cpp =={release} cpu_*")


def python_with(name, *packages):
    prefix = ROOT / "build" / name
    if not prefix.exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
    python = prefix / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python
