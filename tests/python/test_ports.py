"""A sample of the ports. tests/interop/test_ports_in_full.py has every combination."""

import numpy as np
import pytest
from ports import ALL_BUGS, PROMPT, blamed, diff_port, make_case


@pytest.mark.parametrize(
    ("bug", "kind", "flash", "explanation"),
    [
        ("no_qk_permute", "q8_0", "on", ""),
        ("rope_theta", "f16", "off", ""),
        ("norm_eps", "q4_0", "on", "scale"),
        ("swap_gate_up", "f32", "off", ""),
        ("transposed_o", "q4_0", "off", "blk.1.attn_output.weight is transposed"),
        ("no_bos", "f16", "on", "different inputs, from token 0 on"),
        ("scaled_down", "q4_0", "on", "down_proj.weight: scale 1.0"),
        ("swapped_layers", "q8_0", "on", "holds the reference's model.layers.2.mlp.down_proj"),
        ("zeroed_rows", "f16", "on", "a few rows, 2 of 704: 702, 703"),
        ("missing_bias", "f32", "on", "an offset for each channel"),
        ("tied_output", "f32", "on", "different weights"),
    ],
)
def test_a_bug_is_placed_and_explained(user, bug, kind, flash, explanation):
    diff = diff_port(user, make_case(user.folder, bug, kind, outliers=True), "-fa", flash)
    assert diff["verdict"] == "diverged"
    assert blamed(diff) in ALL_BUGS[bug].accept
    assert explanation in diff["first"]["explanation"]


@pytest.mark.parametrize(
    ("kind", "flags", "attention"),
    [
        ("f32", ["-fa", "on"], "sdpa"),
        ("q4_0", ["-fa", "off"], "eager"),
        ("f16", ["-ub", "8", "-b", "8"], "sdpa"),
        ("q8_0", ["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"], "sdpa"),
    ],
)
def test_a_correct_port_is_noise(user, kind, flags, attention):
    model = make_case(user.folder, kind=kind, outliers=True)
    diff = diff_port(user, model, *flags, attention=attention)
    assert (diff["verdict"], diff["first"]) == ("noise", None)
    assert diff["pairs"][-1]["reference"]["module"] == "lm_head"
    assert [
        x
        for x in diff["unpaired"]
        if x["side"] == "candidate" and not x["covered"] and "mask" not in x["name"]
    ] == []


def test_generation_is_followed_for_as_long_as_the_tokens_agree(user):
    diff = diff_port(user, make_case(user.folder), "-n", "6", new_tokens=3)
    assert diff["verdict"] == "noise"
    assert {x["candidate"]["step"] for x in diff["pairs"]} == {1, 2, 3}


def test_channels_may_be_in_any_order(user):
    def shuffle_neurons(port):
        order = np.random.default_rng(0).permutation(704)
        for name in ("blk.1.ffn_gate.weight", "blk.1.ffn_up.weight"):
            port.tensors[name] = port.tensors[name][order]
        port.tensors["blk.1.ffn_down.weight"] = port.tensors["blk.1.ffn_down.weight"][:, order]

    diff = diff_port(user, make_case(user.folder, kind="q8_0", edit=shuffle_neurons))
    layouts = {x["candidate"]["name"]: x["layout"] for x in diff["pairs"]}
    assert (diff["verdict"], layouts["ffn_swiglu-1"]) == ("noise", "channels in another order")


def test_a_scale_may_be_folded_into_another_weight(user):
    def move_scale(port):
        port.tensors["blk.1.attn_q.weight"] = port.tensors["blk.1.attn_q.weight"] * 4
        port.tensors["blk.1.attn_k.weight"] = port.tensors["blk.1.attn_k.weight"] / 4

    assert diff_port(user, make_case(user.folder, edit=move_scale))["verdict"] == "noise"


@pytest.mark.parametrize("prompt", [PROMPT + "!", PROMPT[:-1], PROMPT.replace("op", "OP")])
def test_another_prompt_is_blamed_on_the_inputs(user, prompt):
    diff = diff_port(user, make_case(user.folder), prompt=prompt)
    assert blamed(diff) == ("embd", "GET_ROWS")
    assert diff["first"]["explanation"].startswith("different inputs")


def test_the_report_shows_the_reference_line_beside_the_node(user):
    diff_port(user, make_case(user.folder, "transposed_o"))
    result = user.tensorblame("diff", "ref", "port")
    assert result.returncode == 1
    for part in ("attn_out-1 (MUL_MAT)", "layers.1.self_attn.o_proj", "self.o_proj(", "smallest"):
        assert part in result.stdout


def test_without_pytorch_errors_are_estimated_and_that_is_said(user):
    diff_port(user, make_case(user.folder, "rope_theta"))
    result = user.tensorblame("diff", "ref", "port", env={"TENSORBLAME_PYTHON": "/no/python"})
    assert "diverged at Qcur-0 (ROPE)" in result.stdout
    assert "could not be replayed" in result.stdout


@pytest.mark.parametrize("bug", [None, "scaled_down", "zeroed_rows"])
def test_checkpoints_are_paired_by_value(user, bug):
    make_case(user.folder, bug, "q4_0").save_pretrained(user.folder / "hf")
    diff = user.json("diff", "hf", "model.gguf")
    assert (len(diff["pairs"]), diff["unpaired"]) == (39, [])
    wrong = [x["candidate"]["name"] for x in diff["pairs"] if x["status"] == "diverged"]
    names = {"scaled_down": ["blk.1.ffn_down.weight"], "zeroed_rows": ["blk.2.ffn_up.weight"]}
    assert wrong == names.get(bug, [])
    query = next(x for x in diff["pairs"] if x["candidate"]["name"] == "blk.3.attn_q.weight")
    assert query["reference"]["name"] == "model.layers.3.self_attn.q_proj.weight"
    assert query["layout"] == "rows interleaved in groups of 32"
    assert 0.05 < query["rel_error"] < 0.12
