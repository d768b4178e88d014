"""make_llama.py with more conversion bugs. The answers are model-labelled."""

import numpy as np
from make_llama import BUGS, ROPE_0, Bug, interleave_halves, main

BIASES = {"attention_bias": True}
LLAMA3_ROPE = {
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
}


def change(name, edit):
    return lambda p: p.tensors.update({name: edit(p.tensors[name])})


def drop(name):
    return lambda p: p.tensors.pop(name)


def swap(first, second):
    return lambda p: p.tensors.update({first: p.tensors[second], second: p.tensors[first]})


def zero_last_rows(x):
    return np.concatenate([x[:-2], np.zeros_like(x[-2:])])


def wrong_head_count(p):
    for name, x in p.original.items():
        if ".attn_k.weight" in name:
            p.tensors[name] = interleave_halves(x, p.config["num_attention_heads"])


def tie_output(p):
    p.tensors["output.weight"] = p.tensors["token_embd.weight"]


def tile_heads(x):
    return x.reshape(2, 4, 32, -1).transpose(1, 0, 2, 3).reshape(x.shape)


MORE_BUGS = {
    "scaled_down": Bug(
        "one weight is 4% too large",
        change("blk.1.ffn_down.weight", lambda x: x * 1.04),
        1,
        [("ffn_out-1", "MUL_MAT")],
    ),
    "zeroed_rows": Bug(
        "the last two rows of a weight are lost",
        change("blk.2.ffn_up.weight", zero_last_rows),
        2,
        [("ffn_up-2", "MUL_MAT")],
    ),
    "norm_plus_one": Bug(
        "1 is added to a norm's weight",
        change("blk.1.ffn_norm.weight", lambda x: x + 1),
        1,
        [("ffn_norm-1", "MUL")],
    ),
    "swapped_norms": Bug(
        "a layer's two norms are exchanged",
        swap("blk.2.attn_norm.weight", "blk.2.ffn_norm.weight"),
        2,
        [("attn_norm-2", "MUL")],
    ),
    "swapped_layers": Bug(
        "two layers' down weights are exchanged",
        swap("blk.1.ffn_down.weight", "blk.2.ffn_down.weight"),
        1,
        [("ffn_out-1", "MUL_MAT")],
    ),
    "last_layer": Bug(
        "the last layer's down weight is shifted by a row",
        change("blk.3.ffn_down.weight", lambda x: np.roll(x, 1, 0)),
        3,
        [("ffn_out-3", "MUL_MAT"), ("l_out-3", "ADD")],
    ),
    "scaled_embedding": Bug(
        "the embedding is scaled by the root of its width",
        change("token_embd.weight", lambda x: x * 16),
        None,
        [("embd", "GET_ROWS")],
    ),
    "tied_output": Bug(
        "the output takes the embedding's weight", tie_output, None, [("result_output", "MUL_MAT")]
    ),
    "wrong_head_count": Bug(
        "K is permuted for the number of query heads", wrong_head_count, 0, [("Kcur-0", "ROPE")]
    ),
    "tiled_heads": Bug(
        "the query heads of layer 1 are grouped the other way",
        change("blk.1.attn_q.weight", tile_heads),
        1,
        [("__fattn__-1", "FLASH_ATTN_EXT"), ("kq-1", "MUL_MAT")],
    ),
    "missing_bias": Bug(
        "a value bias is left out",
        drop("blk.1.attn_v.bias"),
        1,
        [("Vcur-1", "MUL_MAT")],
        BIASES,
    ),
    "missing_rope_scaling": Bug(
        "the factors of the RoPE frequencies are left out",
        drop("rope_freqs.weight"),
        0,
        ROPE_0,
        LLAMA3_ROPE,
    ),
    "wrong_activation": Bug(
        "the model uses GELU, and llama.cpp SiLU",
        lambda p: None,
        0,
        [("ffn_swiglu-0", "GLU")],
        bug_config={"hidden_act": "gelu"},
    ),
}
ALL_BUGS = BUGS | MORE_BUGS

if __name__ == "__main__":
    main(ALL_BUGS)
