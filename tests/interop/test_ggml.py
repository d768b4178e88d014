import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, ROOT
from environments import conda

import tensorblame

SOURCE = PROGRAMS / "dumps/ggml_stages.c"


@pytest.fixture(scope="module")
def ggml():
    return conda("llama.cpp", "llama.cpp * cpu_*")


def test_clang_tidy_accepts_the_ggml_header(user, ggml):
    includes = [f"-I{ROOT}/include", f"-isystem{ggml}/include"]
    result = user.call(Path(sys.executable).with_name("clang-tidy"), SOURCE, "--", *includes)
    assert result.returncode == 0, result.stdout


def test_the_stage_dumper_takes_ggml_tensors(user, ggml):
    ours = user.call(sys.executable, "-m", "tensorblame").stdout.strip()
    flags = ["-ltensorblame", "-lggml", "-lggml-base"]
    for prefix in (ours, ggml):
        flags += [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    built = user.call("cc", "-Wall", SOURCE, "-o", "stages", *flags)
    assert (built.returncode, built.stderr) == (0, "")
    result = user.call("./stages", env={"TENSORBLAME_DUMP_DIR": "dump"})
    assert (result.returncode, result.stderr.count("cannot dump")) == (0, 1), result.stderr

    dump = tensorblame.open(user.folder / "dump")
    x = np.arange(64, dtype=np.float32).reshape(2, 32)
    np.testing.assert_array_equal(dump["doubled"].numpy(), 2 * x)
    np.testing.assert_array_equal(dump["transposed"].numpy(), -6 * x.T)
    np.testing.assert_array_equal(dump["half"].numpy(), -6 * x)
    np.testing.assert_allclose(dump["quantised"].numpy(), -6 * x, atol=2)
