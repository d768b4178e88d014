"""Writes the fuzzer's seeds, from our own samples and the real writers: seeds.py FOLDER."""

import io
import itertools
import json
import struct
import sys
import tempfile
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import onnx
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.jit._trace import trace as trace_module

DATA = Path(__file__).parents[1] / "data"
OUT = Path(sys.argv[1])
NUMBERS = itertools.count()


def seed(corpus, files):
    (OUT / corpus).mkdir(parents=True, exist_ok=True)
    parts = (name.encode() + b"\n" + contents for name, contents in files.items())
    (OUT / corpus / f"seed-{next(NUMBERS)}").write_bytes(b"<FILE>".join(parts))


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def segment_records(data):
    at = 16
    while at + 8 <= len(data) and (header := struct.unpack_from("<IHB", data, at))[2] > 1:
        yield bytes([header[2]]) + data[at + 8 : at + 8 + header[1]]
        at += 8 + (header[1] + 7) // 8 * 8


def tensorflow_records(data):
    while data:
        (size,) = struct.unpack_from("<Q", data)
        yield data[12 : 12 + size]
        data = data[16 + size :]


def folder_seed(corpus, folder, most_records, keeps=lambda name: True):
    files = {}
    for path in sorted(p for p in folder.rglob("*") if p.is_file()):
        name, data = str(path.relative_to(folder)), path.read_bytes()
        if data.startswith(b"TBLAME"):
            records = list(segment_records(data))
            data = b"<RECORD>".join(records if "journal" in name else records[:most_records])
        elif path.name.startswith("tfdbg_events."):
            data = b"<RECORD>".join(list(tensorflow_records(data))[:most_records])
        if keeps(name):
            files[name] = data[:6000]
    seed(corpus, files)


matrix = np.array([[1, np.nan, -2], [0, np.inf, 3]], np.float32)
tensors = {"a.weight": torch.tensor(matrix), "b": torch.ones(2, dtype=torch.bfloat16)}

arrays = [matrix, np.asfortranarray(matrix).astype(">f2"), np.array(3), np.ones(2, complex)]
for array in *arrays, matrix.astype(ml_dtypes.bfloat16):
    seed("headers", {"a.npy": written(lambda file, array=array: np.save(file, array))})
for save in np.savez, np.savez_compressed:
    seed("headers", {"a.npz": written(lambda file, save=save: save(file, a=matrix, b=[1]))})
shard = safetensors.torch.save(tensors, {"format": "pt"})
index = json.dumps({"weight_map": dict.fromkeys(tensors, "s.safetensors")}).encode()
seed("headers", {"a.safetensors": shard})
seed("headers", {"model.safetensors.index.json": index, "s.safetensors": shard})
float4 = torch.ones(2, 3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
seed("headers", {"a.safetensors": safetensors.torch.save({"w": float4})})
seed("headers", {"model.safetensors": shard, "dense/model.safetensors": shard, "a.h5": b"\x89HDF"})
halves = {
    f"shard-0000{rank + 1}-model-00001-of-00001.safetensors": safetensors.torch.save(
        {"w": torch.tensor(matrix)},
        {"DCP_SHARDING_INFO": json.dumps({"w": {"saved_offsets": [0, 3 * rank]}})},
    )
    for rank in range(2)
}
seed("headers", halves)
stage = b'{"name": "x", "stage": "s", "shape": [2, 3], "dtype": "f32", "layout": "row-major"}'
seed("headers", {"x.json": stage, "x.f32": matrix.tobytes()})
for kind in "Q4_0", "Q6_K", "IQ2_XXS", "BF16":
    writer = gguf.GGUFWriter(path := OUT / "draft.gguf", "llama")
    writer.add_array("words", ["a", "b"])
    quantised = gguf.GGMLQuantizationType[kind]
    blocks = np.ones((1, gguf.GGML_QUANT_SIZES[quantised][1]), np.uint8)
    writer.add_tensor("w", blocks, raw_dtype=quantised)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    seed("headers", {"a.gguf": path.read_bytes()})
statistics = b"Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,"
statistics += b"Shape,Max Value,Min Value\n"
statistics += b'Log,Default_Log-op0,0,0,17,output,0,24,float32,"(2,3)",1,-inf\n'
seed("headers", {"rank_0/Net/0/0/statistic.csv": statistics, "rank_0/execution_order/a.csv": b"x"})
folder_seed("headers", DATA / "mindspore", 0, lambda name: "/0/0/Log" in name or ".csv" in name)

nested = {"model": torch.nn.Linear(2, 1), "list": [tensors["a.weight"].t()[1:], 1.5, ("x", {2})]}
nested |= {"coo": torch.eye(2).to_sparse(), "csr": torch.eye(2).to_sparse_csr(), "numpy": matrix}
nested |= {"negated": torch.tensor([1j]).conj().imag, "float4": float4, "loss": np.float32("nan")}
for saved, protocol, zipped in itertools.product((tensors, nested), (0, 1, 2, 5), (False, True)):
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    seed("pickle", {"a.pt": written(lambda file: torch.save(saved, file, **options))})  # noqa: B023


class Constant(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) + tensors["a.weight"]


model, example = Constant(2, 3), torch.ones(2)
seed("pickle", {"a.pt": trace_module(model, example, check_trace=False).save_to_buffer()})
program = torch.export.export(model, (example,))
seed("pickle", {"a.pt2": written(lambda file: torch.export.save(program, file))})
for flavour, together in itertools.product(SerializationFormat, (False, True)):
    with tempfile.TemporaryDirectory() as folder:
        writer = dcp.FileSystemWriter(folder, serialization_format=flavour)
        dcp.save({"model": tensors, "step": 3}, storage_writer=writer, use_collectives=together)
        seed("pickle", {path.name: path.read_bytes() for path in Path(folder).iterdir()})

weights = [
    onnx.numpy_helper.from_array(matrix, "raw"),
    onnx.helper.make_tensor("half", onnx.TensorProto.FLOAT16, [2], [1, 2]),
    onnx.helper.make_tensor("long", onnx.TensorProto.INT64, [2], [1, -2]),
    onnx.helper.make_tensor("nibbles", onnx.TensorProto.INT4, [3], [1, -2, 3]),
    onnx.numpy_helper.from_array(np.ones(5, ml_dtypes.float6_e2m3fn), "six"),
]
nodes = [
    onnx.helper.make_node("Relu", ["raw"], ["y"]),
    onnx.helper.make_node("Constant", [], ["table"], value=weights[0]),
    onnx.helper.make_node("Constant", [], ["list"], value_floats=[1.0, 2.0]),
]
graph = onnx.helper.make_graph(nodes, "g", [], [], weights)
seed("protobuf", {"a.onnx": onnx.helper.make_model(graph).SerializeToString()})
for dump in (DATA / "tfdbg2").iterdir():
    folder_seed("protobuf", dump, 3, lambda name: name.startswith("tfdbg_events."))

for trace, most_records in itertools.product((DATA / "traces").iterdir(), (4, 24)):
    folder_seed("traces", trace, most_records)

for rule in (
    "blocks.*.weight if abs_max > 6e4 and not (nan == 0 or step >= 100)",
    r"/^(b[[:alpha:]]{1,9}\.)+\d{1,3}[]{]?/ if change_too_small",
    "error: /^b.*t$/ if zero_fraction > 0.5  # why\r\nupdate_ratio < 1e-3",
    "'*.grad' if abs_mean < 1e-9\ntoo_large(abs_mean_gt=1, max_gt=2)",
):
    seed("rules", {"rules": rule.encode()})
seed("rules", {"tolerances": b'{"_comment": ["x"], "a": {"max_abs": 1e-3, "mean_abs": 1}}'})
for text in "[0, 1:3, ...]", "..., ::-1", "-1,:,2:0:-2":
    seed("slices", {"slice": text.encode()})
