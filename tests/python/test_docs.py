"""Runs every example in the manual. The SQL is in test_ranks.py, and `make` is what runs this."""

import os
import re
import shlex
import shutil
import sys

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from browser import serving
from conftest import DATA, EXECUTABLE, PROGRAMS, ROOT, Workspace
from environments import llama_cpp
from ports import PROMPT, make_case, make_llama
from test_onnxruntime import X, make_model

import tensorblame

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(pattern):
    return [
        pytest.param(block, id=page.stem)
        for page in PAGES
        for block in re.findall(f"^```{pattern}(.*?)^```", page.read_text(), re.S | re.M)
    ]


def text_of(pattern):
    return "".join(block.values[0] for block in blocks(pattern))


@pytest.mark.parametrize("source", blocks("python\n"))
def test_the_python_examples_run(user, source):
    result = user.call(sys.executable, user.write(source))
    assert result.returncode == 0, result.stderr


def build_engine(user):
    lines = (text_of("cpp\n") + text_of("c\n")).splitlines()
    includes = [line for line in lines if line.startswith(("#include", "namespace"))]
    frame = (
        (PROGRAMS / "manual_engine.cpp.in").read_text().replace("@INCLUDES@", "\n".join(includes))
    )
    statements = "\n".join(line for line in lines if line not in includes)
    user.write(frame.replace("@STATEMENTS@", statements), "source/engine.cpp")
    project = f"""
        cmake_minimum_required(VERSION 4.4)
        project(engine CXX)
        add_executable(engine engine.cpp)
        target_include_directories(engine PRIVATE {llama_cpp()}/include)
        target_link_directories(engine PRIVATE {llama_cpp()}/lib)
        target_link_libraries(engine PRIVATE ggml-base ggml-cpu)
    """
    user.write(project + text_of("cmake\n"), "source/CMakeLists.txt")
    prefix = user.call(sys.executable, "-m", "tensorblame").stdout.strip()
    for arguments in (
        ["-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", "build"],
    ):
        built = user.call(EXECUTABLE.with_name("cmake"), *arguments)
        assert built.returncode == 0, built.stdout + built.stderr
    (user.folder / "build" / "engine").rename(user.folder / "engine")


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """The files that the examples name."""
    user = Workspace(tmp_path_factory.mktemp("manual"))
    folder = user.folder
    build_engine(user)
    shutil.copy(ROOT / "examples" / "train.py", folder)
    shutil.copytree(DATA / "tfdbg2" / "full_health", folder / "tfdbg2_logdir")
    (folder / "prompt.txt").write_text(PROMPT)
    (folder / "team.rules").write_text(text_of("\n# team.rules\n"))
    model = make_case(folder)
    shutil.copy(folder / "model.gguf", folder / "model-q4_k.gguf")
    model.save_pretrained(folder / "hf")
    safetensors.torch.save_model(model, folder / "model.safetensors")
    torch.save({"model": {"fc.weight": torch.ones(128, 16)}}, folder / "checkpoint.pt")
    (folder / "ids.json").write_text(str(make_llama.token_ids(PROMPT)))
    shutil.copy(PROGRAMS / "port" / "reference.py", folder)
    onnx.save(make_model(), folder / "model.onnx")
    np.save(folder / "x.npy", X)
    session = "onnxruntime.InferenceSession('model.onnx')"
    user.write(
        f"import numpy, onnxruntime; {session}.run(None, {{'x': numpy.load('x.npy')}})", "infer.py"
    )
    user.run(folder / "train.py")
    return folder


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("script", [x for x in blocks("sh\n") if "tensorblame" in x.values[0]])
def test_the_commands_run(user, readers_files, script):
    shutil.copytree(readers_files, user.folder, symlinks=True, dirs_exist_ok=True)
    for trace in ("ref", "port"):
        if f"-o {trace}" not in script:
            shutil.copytree(DATA / "traces" / "1-sketch", user.folder / trace)
    path = os.pathsep.join([str(EXECUTABLE.parent), os.environ["PATH"], f"{llama_cpp()}/bin"])
    for line in script.splitlines():
        words = shlex.split(line, comments=True)
        if words[1:2] == ["view"] and "--html" not in words:
            with serving(*words[2:], cwd=user.folder) as address:
                assert address.startswith("http://127.0.0.1:"), line
        elif words and words[0] not in ("pip", "make"):
            result = user.call("sh", "-c", line, env={"PATH": path}, input="", errors="replace")
            assert result.returncode in (0, 1), (line, result.stderr)
            assert "Traceback" not in result.stderr, (line, result.stderr)


def test_the_readme_shows_what_the_demo_prints(user):
    shutil.copy(ROOT / "examples" / "train.py", user.folder)
    shown = re.findall(r"^```\n(fault: .*?)^```", PAGES[0].read_text(), re.S | re.M)[0]
    without_digits = re.compile(r"0\.\d+")  # Their last ones differ between processors.
    printed = user.run(user.folder / "train.py").stderr
    assert without_digits.sub("", shown) in without_digits.sub("", printed)


def test_the_example_tolerances_are_read(user):
    tolerances = user.write(text_of("json\n"), "tolerances.json")
    np.savez(arrays := user.folder / "a.npz", **{"enc.block.0.out": [1.0], "dec.logits": [2.0]})
    assert tensorblame.diff(arrays, arrays, tolerances=tolerances)["verdict"] == "identical"


def test_the_example_rules_parse(user):
    assert len(tensorblame.Debugger().watch_file(user.write(text_of("\n# team.rules\n")))) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
