"""Runs single PyTorch ops for `tensorblame diff`, on tensors in a block of shared memory.

A request is two lines of JSON on descriptor 0: where the tensors are, and the recorded call. The
call comes from a trace, so only built-in ops that compute and do nothing else are ever run.
"""

import sys

sys.path[:] = [entry for entry in sys.path if entry]  # Nothing is imported from the current folder.

import json  # noqa: E402
import mmap  # noqa: E402
import os  # noqa: E402
from typing import Any  # noqa: E402

SHARED_MEMORY = 3

# The ops that are allowed beside those that PyTorch tags as pointwise or as its core set.
ALSO_ALLOWED = """
    _fft_c2c _fft_c2r _fft_r2c _fused_rms_norm _grouped_mm _index_put_impl
    _log_softmax_backward_data _safe_softmax _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_flash_attention_for_cpu_backward _softmax_backward_data
    _weight_norm_interface addmv all baddbmm constant_pad_nd copy cumprod diag_embed dot
    embedding_dense_backward fill gelu_backward glu hardswish histc index_add index_copy
    index_select linalg_vector_norm logsumexp masked_fill max min mse_loss mse_loss_backward mv
    native_batch_norm native_batch_norm_backward nll_loss_backward nll_loss_forward roll rsub
    select_backward silu_backward slice_backward softplus stack std sum tril triu upsample_bicubic2d
    upsample_bilinear2d upsample_nearest1d upsample_nearest2d var_mean zero
"""
NEVER = ("as_strided", "resize", "empty")


def answer(text: str) -> None:
    os.write(0, text.replace("\n", " ")[:500].encode(errors="replace") + b"\n")


def find_op(torch: Any, call: dict[str, Any]) -> Any:
    space, name = call["op"].split("::")
    plain = name.removeprefix("_foreach_").removesuffix("_")
    if space == "aten" and not name.startswith("__") and not plain.startswith(NEVER):
        op = getattr(getattr(torch.ops.aten, name), call["overload"] or "default")
        family = getattr(torch.ops.aten, plain, None)
        tags = {t for x in (family.overloads() if family else []) for t in getattr(family, x).tags}
        is_pure = tags & {torch.Tag.pointwise, torch.Tag.core} or plain in ALSO_ALLOWED.split()
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if is_pure and (not is_random or call["arguments"].get("dropout_p") == 0):
            return op
    raise ValueError(f"{call['op']} is not among the ops that are replayed")


def run(torch: Any, memory: mmap.mmap, request: dict[str, Any], call: dict[str, Any]) -> None:
    def tensor_at(place: dict[str, Any]) -> Any:
        dtype = getattr(torch, place["dtype"])
        if place["count"] == 0:
            return torch.zeros(place["shape"], dtype=dtype)
        flat = torch.frombuffer(memory, dtype=dtype, count=place["count"], offset=place["offset"])
        return flat.as_strided(place["shape"], place["strides"])

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(element) for element in value]
        if not isinstance(value, dict):
            return value
        if "input" in value:
            return tensor_at(request["inputs"][value["input"]])
        return torch.zeros(value["zeros"], dtype=target.dtype)

    def tensors_in(value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return [tensor for element in value for tensor in tensors_in(element)]
        return [value] if isinstance(value, torch.Tensor) else []

    op = find_op(torch, call)
    target = tensor_at(request["output"])
    arguments = {name: decode(value) for name, value in call["arguments"].items()}
    schema = op._schema
    positional = [x for x in schema.arguments if not x.kwarg_only]
    leading = [arguments.get(x.name, x.default_value) for x in positional]
    keywords = {
        x.name: arguments[x.name]
        for x in schema.arguments[len(positional) :]
        if x.name in arguments
    }
    results = op(*leading, **keywords)

    written = [
        arguments.get(x.name) for x in schema.arguments if x.alias_info and x.alias_info.is_write
    ]
    returned = results if len(schema.returns) > 1 else [results]
    fresh = [value for value, x in zip(returned, schema.returns, strict=False) if not x.alias_info]
    result = tensors_in([written, fresh])[request["slot"]]
    if result.shape != target.shape:
        raise ValueError(f"{call['op']} gave another shape than it did when it was recorded")
    target.copy_(result)


def main() -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # The caller works between requests.
    try:
        import torch
    except ImportError as error:
        return answer(f"{sys.executable} cannot import PyTorch ({error})")
    torch.set_grad_enabled(False)
    answer("")
    memory = None
    requests = sys.stdin.buffer
    while line := requests.readline():
        request, call = json.loads(line), requests.readline()
        if memory is None or len(memory) != request["size"]:
            memory = mmap.mmap(SHARED_MEMORY, request["size"])
        try:
            run(torch, memory, request, json.loads(call))
            answer("")
        except Exception as error:
            answer(str(error) or type(error).__name__)


main()
