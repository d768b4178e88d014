"""Random Llamas, recorded in PyTorch and in llama.cpp."""

import copy
import functools
import json
import sys

import torch
from conftest import PROGRAMS
from environments import llama_cpp

import tensorblame

sys.path.insert(0, str(PROGRAMS / "port"))
import make_llama
from more_bugs import ALL_BUGS

PROMPT = make_llama.PROMPT


@functools.lru_cache(maxsize=2)
def _model(config, seed, outliers):
    model = make_llama.random_model(json.loads(config), seed)
    if outliers:
        make_llama.add_outliers(model)
    return model


def make_case(folder, bug=None, kind="f32", seed=0, outliers=False, edit=None, config=()):
    """Writes model.gguf, and returns the reference model. `edit` changes the port as a bug does."""
    chosen = ALL_BUGS.get(bug)
    config = (
        make_llama.CONFIG | (chosen.config | chosen.bug_config if chosen else {}) | dict(config)
    )
    model = _model(json.dumps(config), seed, outliers)
    port = make_llama.convert(model, config)
    if edit := chosen.apply if chosen else edit:
        edit(port)
    make_llama.write_gguf(folder / "model.gguf", port, kind)
    return copy.deepcopy(model)


def record_reference(trace, model, attention="sdpa", prompt=PROMPT, new_tokens=0):
    model.set_attn_implementation(attention)
    ids = torch.tensor([make_llama.token_ids(prompt)])
    with tensorblame.record(trace, level="values"), torch.no_grad():
        model.generate(ids, max_new_tokens=new_tokens, do_sample=False) if new_tokens else model(
            ids
        )


def llama_command(*flags, release=9222, prompt=PROMPT):
    program = llama_cpp(release) / "bin" / ("llama-cli" if release < 7000 else "llama-completion")
    usual = ["-m", "model.gguf", "-n", "1", "-t", "1", "-c", "256", "-no-cnv", "--temp", "0"]
    return [program, *usual, "-p", prompt, *flags]


def diff_port(user, model, *flags, attention="sdpa", new_tokens=0, prompt=PROMPT, release=9222):
    record_reference(user.folder / "ref", model, attention, new_tokens=new_tokens)
    command = llama_command(*flags, prompt=prompt, release=release)
    ran = user.tensorblame(
        "run", "-o", "port", "--level", "values", "--", *command, input="", errors="replace"
    )
    assert ran.returncode == 0, ran.stderr
    return user.json("diff", "ref", "port")


def blamed(diff):
    return diff["first"] and (diff["first"]["candidate"]["name"], diff["first"]["candidate"]["op"])
