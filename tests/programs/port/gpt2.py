"""Runs the trained GPT-2, or converts it: gpt2.py reference | gguf PATH TYPE [BUG] | onnx PATH."""

import json
import sys

import gguf
import numpy as np
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

NAME = "openai-community/gpt2"
PROMPT = "The quick brown fox jumps over the lazy dog, and then the dog asks which op was wrong"
LAYER_NAMES = {
    "ln_1": "attn_norm",
    "attn.c_attn": "attn_qkv",
    "attn.c_proj": "attn_output",
    "ln_2": "ffn_norm",
    "mlp.c_fc": "ffn_up",
    "mlp.c_proj": "ffn_down",
}
TOP_NAMES = {"wte": "token_embd", "wpe": "position_embd", "ln_f": "output_norm"}


def gguf_tensors(model):
    for name, weight in model.transformer.state_dict().items():
        stem, kind = name.rsplit(".", 1)
        if stem in TOP_NAMES:
            yield f"{TOP_NAMES[stem]}.{kind}", weight.numpy()
        else:
            _, layer, part = stem.split(".", 2)
            yield f"blk.{layer}.{LAYER_NAMES[part]}.{kind}", weight.numpy().T


def write_gguf(model, tokenizer, path, type_name, bug=None):
    tensors = dict(gguf_tensors(model))
    if bug == "untransposed":
        tensors["blk.5.attn_output.weight"] = tensors["blk.5.attn_output.weight"].T
    if bug == "lost_bias":
        tensors["blk.8.ffn_up.bias"] = np.zeros_like(tensors["blk.8.ffn_up.bias"])
    if bug == "shifted_positions":
        tensors["position_embd.weight"] = np.roll(tensors["position_embd.weight"], -1, 0)

    config = model.config
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_block_count(config.n_layer)
    writer.add_head_count(config.n_head)
    writer.add_layer_norm_eps(1e-6 if bug == "epsilon" else config.layer_norm_epsilon)
    pieces = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(pieces["vocab"], key=pieces["vocab"].get))
    writer.add_token_merges([" ".join(merge) for merge in pieces["merges"]])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)
    for name, x in tensors.items():
        kind = gguf.GGMLQuantizationType[type_name.upper() if x.ndim > 1 else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(np.ascontiguousarray(x), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = GPT2LMHeadModel.from_pretrained(NAME).eval()
    ids = tokenizer(PROMPT, return_tensors="pt").input_ids
    if job == "gguf":
        write_gguf(model, tokenizer, *arguments)
    elif job == "onnx":
        torch.onnx.export(Logits(model).eval(), (ids,), arguments[0], input_names=["ids"])
        np.save("ids.npy", ids.numpy())
    else:
        with torch.no_grad():
            model(ids)
