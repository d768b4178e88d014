import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAMS, ROOT
from environments import llama_cpp
from ports import PROMPT, llama_command, make_case

import tensorblame

SOURCES = PROGRAMS / "ggml"
GGML = ["-lggml-base", "-lggml-cpu"]


@pytest.mark.parametrize("name", ["stages.c", "graph.c"])
def test_clang_tidy_accepts_the_ggml_headers(user, name):
    flags = [f"-I{ROOT}/include", f"-isystem{llama_cpp()}/include", "-DLINKED_IN"]
    result = user.call(Path(sys.executable).with_name("clang-tidy"), SOURCES / name, "--", *flags)
    assert result.returncode == 0, result.stdout


def test_the_stage_dumper_takes_ggml_tensors(user):
    program = user.compile(
        SOURCES / "stages.c", llama_cpp(), flags=["-ltensorblame", "-lggml", *GGML]
    )
    result = user.call(program, env={"TENSORBLAME_DUMP_DIR": "dump"})
    assert (result.returncode, result.stderr.count("cannot dump")) == (0, 1), result.stderr
    dump = tensorblame.open(user.folder / "dump")
    x = np.arange(64, dtype=np.float32).reshape(2, 32)
    np.testing.assert_array_equal(dump["doubled"].numpy(), 2 * x)
    np.testing.assert_array_equal(dump["transposed"].numpy(), -6 * x.T)
    np.testing.assert_array_equal(dump["half"].numpy(), -6 * x)
    np.testing.assert_allclose(dump["quantised"].numpy(), -6 * x, atol=2)


@pytest.mark.parametrize("way", ["preload", "header", "both"])
@pytest.mark.parametrize("entry", ["scheduler", "backend", "context"])
def test_each_entry_point_is_recorded(user, entry, way):
    flags = GGML if way == "preload" else ["-DLINKED_IN", "-ltensorblame", *GGML]
    program = user.compile(SOURCES / "graph.c", llama_cpp(), flags=flags)
    command = ["env", "-u", "LD_PRELOAD"] * (way == "header") + [program, entry]

    healthy = user.tensorblame("run", "--level", "values", "--", *command, "0.5")
    assert (healthy.returncode, healthy.stdout) == (0, user.call(*command, "0.5").stdout)
    assert ("callback root" in healthy.stdout) == (entry == "scheduler")
    trace = tensorblame.open(user.folder / ".tensorblame/latest")
    assert [(x.step, x.op) for x in trace.select("root")] == [(0, "SQRT"), (1, "SQRT")]
    assert [x.numpy()[1, 3] for x in trace.select("x")] == [11 / 64, 0.5]
    assert trace["root"].numpy()[1, 3] == 1

    assert user.tensorblame("run", "--", *command, "-1").returncode == 1
    (fault,) = user.why()["faults"]
    assert (fault["op"], fault["name"], fault["step"]) == ("SQRT", "root", 1)


def test_ggml_that_python_loads_privately_is_recorded(user):
    library = user.compile(SOURCES / "graph.c", llama_cpp(), flags=["-shared", "-fPIC", *GGML])
    source = f"import ctypes; ctypes.CDLL('{library}').run_graph(b'backend', ctypes.c_float(-1))"
    assert user.run(source).returncode == 1
    assert [fault["name"] for fault in user.why()["faults"]] == ["root"]


def test_a_recording_that_saw_nothing_is_an_error(user):
    program = user.compile(SOURCES / "graph.c", llama_cpp(), flags=GGML)
    result = user.tensorblame("run", "--", "env", "-u", "LD_PRELOAD", program, "backend", "1")
    assert result.returncode == 2
    assert "ggml_record.h" in result.stderr


def test_a_program_with_address_sanitizer_still_starts(user):
    source = user.write('#include <stdio.h>\nint main() { return puts("ran") < 0; }', "plain.c")
    program = user.compile(source, flags=["-fsanitize=address"])
    assert user.tensorblame("run", "--", program).stdout == "ran\n"


@pytest.mark.parametrize(("kind", "flash"), [("f32", "on"), ("f16", "off"), ("q4_0", "on")])
def test_llama_cpp_gives_the_same_logits_and_no_alarm(user, kind, flash):
    make_case(user.folder, kind=kind)
    command = [llama_cpp() / "bin/llama-debug", "-m", "model.gguf", "-p", PROMPT, "-c", "256"]
    command += ["-fa", flash, "--save-logits", "--logits-output-dir"]
    assert user.call(*command, "plain").returncode == 0
    assert user.tensorblame("run", "--", *command, "recorded").returncode == 0
    plain, recorded = (user.folder / x / "llamacpp-model.bin" for x in ("plain", "recorded"))
    assert plain.read_bytes() == recorded.read_bytes()
    verdict = user.why()
    assert (verdict["faults"], verdict["unobserved"]) == ([], [])
    assert verdict["ops"] > 80
    assert user.tensorblame("check").returncode == 0


def run_llama(user, *options):
    return user.tensorblame(
        "run", *options, "--", *llama_command("--no-warmup"), input="", errors="replace"
    )


def test_an_overflow_of_the_cache_is_blamed_on_its_write(user):
    make_case(user.folder, edit=lambda p: p.tensors["blk.2.attn_v.weight"].__imul__(1e6))
    result = run_llama(user)
    fault = user.why()["faults"][0]
    assert (fault["op"], fault["name"]) == ("SET_ROWS", "cache_v_l2 (view)")
    assert 'node "cache_v_l2 (view)"' in result.stderr


def test_a_nan_in_a_quantised_weight_is_named(user):
    make_case(user.folder, kind="q8_0")
    model = tensorblame.open(user.folder / "model.gguf")
    first_scale = np.float16(np.abs(model["blk.3.ffn_down.weight"].numpy()[0, :32]).max() / 127)
    codes = np.round(model["blk.3.ffn_down.weight"].numpy()[0, :32] / first_scale).astype(np.int8)
    contents = (user.folder / "model.gguf").read_bytes()
    block = first_scale.tobytes() + codes.tobytes()
    assert contents.count(block) == 1
    (user.folder / "model.gguf").write_bytes(contents.replace(block, b"\xff\x7f" + block[2:]))
    assert run_llama(user).returncode != 0
    (fault,) = user.why()["faults"]
    assert (fault["phase"], fault["name"]) == ("input", "blk.3.ffn_down.weight")


def test_rules_see_nodes_and_weights(user):
    make_case(user.folder, kind="q4_0")
    result = run_llama(user, "-w", "ffn_out-2 if abs_max > 0", "-w", "blk.1.attn_q.* if std > 0")
    assert result.returncode == 1
    assert {hit["tensor"] for hit in user.why()["hits"]} == {"ffn_out-2", "blk.1.attn_q.weight"}
