import os
import sys

import pytest
from conftest import PROGRAMS, Workspace
from environments import conda
from ports import ALL_BUGS, blamed, diff_port, llama_command, make_case

SEED = int(os.environ.get("PORT_SEED", "11"))
PORT = PROGRAMS / "port"
sys.path.insert(0, str(PORT))


@pytest.mark.parametrize("flash", ["on", "off"])
@pytest.mark.parametrize("kind", ["f32", "f16", "q8_0", "q4_0"])
@pytest.mark.parametrize("bug", [None, *ALL_BUGS])
@pytest.mark.parametrize("outliers", [False, True])
def test_random_llama(user, outliers, bug, kind, flash):
    model = make_case(user.folder, bug, kind, SEED, outliers)
    diff = diff_port(user, model, "-fa", flash, "--no-warmup")
    assert blamed(diff) in (ALL_BUGS[bug].accept if bug else [None])
    assert diff["verdict"] == ("diverged" if bug else "noise")


@pytest.mark.parametrize("release", [5649, 8646])
@pytest.mark.parametrize("bug", [None, "rope_theta"])
def test_older_releases(user, release, bug):
    diff = diff_port(user, make_case(user.folder, bug, "q8_0"), release=release)
    assert blamed(diff) in (ALL_BUGS[bug].accept if bug else [None])
    assert (len(diff["pairs"]) > 60, diff["doubts"]) == (True, [])
    command = llama_command("-n", "32", release=release)
    options = {"input": "", "errors": "replace"}
    assert (
        user.tensorblame("run", "--", *command, **options).stdout
        == user.call(*command, **options).stdout
    )


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    user = Workspace(tmp_path_factory.mktemp("gpt2"))
    assert (
        user.run(PORT / "gpt2.py", "reference", flags=["-o", "ref", "--level", "values"]).returncode
        == 0
    )
    assert user.call(sys.executable, PORT / "gpt2.py", "onnx", "good.onnx").returncode == 0
    return user.folder


@pytest.mark.parametrize(
    ("kind", "bug", "node"),
    [
        ("f16", "", None),
        ("q8_0", "", None),
        ("f16", "epsilon", "norm-0"),
        ("q8_0", "lost_bias", "ffn_up_b-8"),
        ("f16", "shifted_positions", "pos_embd"),
    ],
)
def test_gpt2_in_llama_cpp(user, gpt2, kind, bug, node):
    from gpt2 import PROMPT

    assert (
        user.call(sys.executable, PORT / "gpt2.py", "gguf", "model.gguf", kind, bug).returncode == 0
    )
    command = llama_command(prompt=PROMPT)
    assert (
        user.tensorblame(
            "run", "-o", "port", "--level", "values", "--", *command, input=""
        ).returncode
        == 0
    )
    diff = user.json("diff", gpt2 / "ref", "port")
    assert ((blamed(diff) or [None])[0], diff["doubts"]) == (node, [])


@pytest.mark.parametrize("bug", [None, "epsilon", "transposed", "residual", "softmax_axis"])
def test_gpt2_in_onnx_runtime(user, gpt2, bug):
    model, node = gpt2 / "good.onnx", None
    if bug:
        node = user.call(
            sys.executable, PORT / "onnx_bugs.py", model, "bad.onnx", bug
        ).stdout.strip()
    flags = ["-o", "port", "--level", "values"]
    user.run(
        PORT / "run_onnx.py", "bad.onnx" if bug else model, gpt2 / "ids.npy", "y.npy", flags=flags
    )
    diff = user.json("diff", gpt2 / "ref", "port")
    if bug == "softmax_axis":  # The reference's attention is one op.
        assert node in [x["name"] for x in diff["span"]]
    else:
        assert ((blamed(diff) or [None])[0], diff["doubts"]) == (node, [])


def test_whisper_cpp(user):
    assert user.call(sys.executable, PORT / "whisper.py").returncode == 0
    program = conda("whisper.cpp", "whisper.cpp") / "bin/whisper-cli"
    command = [
        program,
        "-m",
        "model.bin",
        "-f",
        "sound.wav",
        "-l",
        "en",
        "-bs",
        "1",
        "-bo",
        "1",
        "-nf",
    ]
    plain, recorded = user.call(*command), user.tensorblame("run", "--", *command)
    assert (recorded.returncode, recorded.stdout) == (0, plain.stdout)
    assert plain.stdout.strip()
    verdict = user.why()
    assert (verdict["ops"] > 200, verdict["unobserved"]) == (True, [])
