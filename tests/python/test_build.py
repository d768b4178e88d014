"""The CUDA back end is optional, so no toolkit may fail a build that did not ask for it."""

import sys
from pathlib import Path

import pytest
from conftest import ROOT

CMAKE = Path(sys.executable).with_name("cmake")

# Each of these stands where nvcc would. The last two compile the probe as ordinary C++.
COMPILE = 'while [ "$1" != -o ]; do shift; done; echo "$SOURCE" | c++ -x c++ -c - -o "$2"'
TOOLKITS = {
    "too old": "echo 'nvcc fatal: Value c++20 is not defined for option std' >&2; exit 1",
    "lacks its runtime": f"SOURCE='int absent(); int main() {{ return absent(); }}'; {COMPILE}",
    "fails on our code": f"""
        case "$*" in *backend.cu*) echo 'internal compiler error' >&2; exit 1;; esac
        echo "#$ TOP=$(dirname "$0")" >&2; ar rc "$(dirname "$0")/libcudart_static.a"
        SOURCE='int main() {{}}'; {COMPILE}
    """,
}


def build_back_end(user, toolkit, choice):
    nvcc = user.write("#!/bin/sh\n" + TOOLKITS[toolkit], "the toolkit/nvcc")
    nvcc.chmod(0o755)
    options = [
        f"-DTENSORBLAME_NVCC={nvcc}",
        f"-DTENSORBLAME_CUDA={choice}",
        f"-DTENSORBLAME_DEPS_PREFIX={ROOT}/build/dev/deps",
    ]
    configured = user.call(CMAKE, ROOT, "-B", "build", *options)
    if configured.returncode != 0:
        return configured
    return user.call(CMAKE, "--build", "build", "--target", "tensorblame_cuda")


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_a_toolkit_that_is_no_use_leaves_the_stub(user, toolkit):
    result = build_back_end(user, toolkit, "AUTO")
    assert result.returncode == 0, result.stderr
    assert "built_backend" in user.call("nm", "build/libtensorblame_cuda.a").stdout


@pytest.mark.parametrize(
    ("toolkit", "message"),
    [
        ("too old", "c++20 is not defined"),
        ("lacks its runtime", "cannot be linked"),
        ("fails on our code", "internal compiler error"),
    ],
)
def test_it_is_an_error_if_cuda_was_asked_for(user, toolkit, message):
    result = build_back_end(user, toolkit, "ON")
    assert result.returncode != 0
    assert message in " ".join((result.stdout + result.stderr).split())
