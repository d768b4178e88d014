"""Files from the real writers, against NumPy's answers in float64."""

import ctypes
import json
import os
import pickle
import random
import struct
import zipfile
from collections import OrderedDict

import gguf
import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from environments import llama_cpp

import tensorblame

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.standard_normal((5, 7))
SPOILT = np.where(np.arange(35).reshape(5, 7) % 16 == 15, np.nan, MATRIX)
ARRAYS = {
    "double": MATRIX,
    "fortran": np.asfortranarray(SPOILT, np.float32),
    "big_endian": SPOILT.astype(">f2"),
    "scalar": np.array(-3, np.int64),
    "empty": np.zeros((0, 3), np.float32),
    "flags": MATRIX > 0,
    "long": RANDOM.standard_normal(300_000).astype(np.float32),
}
TENSORS = {
    str(dtype): torch.tensor(SPOILT if dtype.is_floating_point else 9 * MATRIX).to(dtype)
    for dtype in (torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int16, torch.bool)
}


def as_float64(values):
    if isinstance(values, torch.Tensor):
        return values.detach().to_dense().double().numpy()
    return np.asarray(values).astype(np.float64)


def assert_holds(user, path, expected, *options):
    report = user.json("stats", path, *options)
    rows = {row["name"]: row for row in report["tensors"]}
    assert sorted(rows) == sorted(expected)
    source = None if options else tensorblame.open(user.folder / path)
    for name, values in expected.items():
        want, row = as_float64(values), rows[name]
        finite, bad = want[np.isfinite(want)], np.flatnonzero(~np.isfinite(want))
        assert (row["shape"], row["nan"]) == (list(want.shape), np.isnan(want).sum()), name
        assert row["first_bad"] == (bad[0] if bad.size else None)
        if finite.size:
            assert (row["min"], row["max"]) == (finite.min(), finite.max()), name
            moments = pytest.approx((finite.mean(), finite.std()), abs=1e-6 * abs(finite).max())
            assert (row["mean"], row["std"]) == moments
        if source:
            np.testing.assert_array_equal(as_float64(source[name].numpy()), want)
    return {entry["name"] for entry in report["skipped"]}


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy(user, version):
    for name, array in ARRAYS.items():
        with open(user.folder / f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
    assert_holds(user, ".", ARRAYS)
    assert_holds(user, "scalar.npy", {"scalar": -3})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_npz(user, save, zip64, monkeypatch):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    save(user.folder / "a.npz", **ARRAYS, words=np.array(["a"]), things=np.array([{}]))
    assert assert_holds(user, "a.npz", ARRAYS) == {"words", "things"}


def test_a_mapped_file_is_not_copied(tmp_path):
    safetensors.torch.save_file(TENSORS, tmp_path / "a.safetensors")
    item = tensorblame.open(tmp_path / "a.safetensors")["torch.float32"]
    assert np.shares_memory(item.numpy(), item.numpy())
    assert not item.numpy().flags.writeable


def test_safetensors_alone_sharded_and_as_a_folder(user):
    from transformers import GPT2Config, GPT2Model

    safetensors.torch.save_file(TENSORS, user.folder / "a.safetensors", {"format": "pt"})
    assert_holds(user, "a.safetensors", TENSORS)
    model = GPT2Model(GPT2Config(n_embd=8, n_layer=2, n_head=2, vocab_size=99, n_positions=8))
    model.save_pretrained(user.folder / "model", max_shard_size="4KB")
    assert_holds(user, "model", model.state_dict())
    assert_holds(user, "model/model.safetensors.index.json", model.state_dict())
    lost = sorted(user.folder.glob("model/*.safetensors"))[1]
    lost.unlink()
    assert lost.name in user.tensorblame("stats", "model").stderr


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}]
)
def test_pytorch_checkpoints(user, options):
    model = torch.nn.Sequential(OrderedDict(fc=torch.nn.Linear(3, 2), norm=torch.nn.BatchNorm1d(2)))
    optimizer = torch.optim.Adam(model.fc.parameters())
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    base = torch.tensor(SPOILT)
    views = [base.t(), base[1:, ::2], base[0].expand(3, 7), base.to_sparse(), base.to_sparse_csr()]
    plain = {key: value for key, value in TENSORS.items() if "float8" not in key or not options}
    saved = {"whole": model, "optimizer": optimizer.state_dict(), "views": views, "note": "text"}
    torch.save({**saved, **plain, "array": ARRAYS["fortran"]}, user.folder / "a.pt", **options)
    expected = {**plain, "array": ARRAYS["fortran"]}
    expected |= {f"whole.{name}": value for name, value in model.state_dict().items()}
    expected |= {f"views.{index}": view for index, view in enumerate(views)}
    for index, state in optimizer.state_dict()["state"].items():
        expected |= {f"optimizer.state.{index}.{name}": value for name, value in state.items()}
    assert assert_holds(user, "a.pt", expected) == {"note", "optimizer.param_groups"}


def test_a_pickle_is_never_run_and_may_contain_itself(user):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(user.folder / "ran"),)

    saved = {"payload": Payload(), "x": torch.ones(2)}
    saved["again"] = saved
    torch.save(saved, user.folder / "a.pt")
    assert assert_holds(user, "a.pt", {"x": [1, 1]}) == {"payload"}
    assert not (user.folder / "ran").exists()


def write_gguf(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    writer.add_array("words", ["a", "bc"])
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("kind", gguf.quants._type_traits, ids=lambda kind: kind.name)
def test_every_quantised_type_decodes_as_gguf_does(user, kind):
    block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(kind).integers(0, 256, (90, 8 * block_bytes), np.uint8)
    write_gguf(user.folder / "a.gguf", {"w": (blocks, kind)})
    with np.errstate(all="ignore"):
        assert_holds(user, "a.gguf", {"w": gguf.dequantize(blocks, kind)})


def test_one_bit_weights_decode_as_ggml_does(user):
    blocks, expected = RANDOM.integers(0, 120, (9, 36), np.uint8), np.empty((9, 256), np.float32)
    decode = ctypes.CDLL(llama_cpp() / "lib" / "libggml-base.so").dequantize_row_q1_0
    decode(blocks.ctypes, expected.ctypes, ctypes.c_int64(expected.size))
    write_gguf(user.folder / "a.gguf", {"w": (blocks, gguf.GGMLQuantizationType.Q1_0)})
    assert_holds(user, "a.gguf", {"w": expected})
    # At one bit, rounding alone would account for an error of any size.
    for weights, verdict in (
        (expected * RANDOM.uniform(0.5, 1.5, (9, 256)), "noise"),
        (expected[::-1], "diverged"),
    ):
        np.savez(user.folder / "a.npz", w=weights)
        assert user.json("diff", "a.npz", "a.gguf")["verdict"] == verdict


def test_split_gguf_and_a_bad_scale(user):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(RANDOM.standard_normal((4, 64)).astype(np.float32), kind)
    blocks[2, 34:36] = np.array([np.nan], np.float16).view(np.uint8)
    plain = {"a": (ARRAYS["long"], None), "b": (MATRIX.astype(np.float16), None)}
    write_gguf(user.folder / "m.gguf", {**plain, "w": (blocks, kind)}, split_max_tensors=2)
    expected = {"a": ARRAYS["long"], "b": plain["b"][0], "w": gguf.dequantize(blocks, kind)}
    assert_holds(user, "m-00002-of-00002.gguf", expected)
    assert_holds(user, ".", expected)
    assert "first at [2, 32]" in user.tensorblame("check", ".").stdout


def onnx_model():
    arrays = {name: ARRAYS[name] for name in ("double", "scalar", "flags", "empty", "long")}
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    for name, kind in [("half", "FLOAT16"), ("single", "FLOAT"), ("small", "INT8")]:
        arrays[name] = [1, -2]
        initializers.append(
            onnx.helper.make_tensor(name, getattr(onnx.TensorProto, kind), [2], [1, -2])
        )
    initializers.append(onnx.helper.make_tensor("words", onnx.TensorProto.STRING, [1], [b"a"]))
    return onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], initializers)), arrays


@pytest.mark.parametrize("external", [False, True])
def test_onnx(user, external):
    model, arrays = onnx_model()
    onnx.save(model, user.folder / "a.onnx", save_as_external_data=external, size_threshold=100)
    assert assert_holds(user, "a.onnx", arrays) == {"words"}


def test_raw_binary(user):
    SPOILT.astype(np.float16).tofile(user.folder / "a.bin")
    assert_holds(
        user, "a.bin", {"a": SPOILT.astype(np.float16)}, "--dtype", "F16", "--shape", "5,-1"
    )
    wrong = user.tensorblame("stats", "a.bin", "--dtype", "f32", "--shape", "5x7")
    assert "takes 140 bytes, and the file has 70" in wrong.stderr


def test_stage_dumps_from_the_python_writer(user):
    for name, values in {"enc.block.0.out": MATRIX, "dec.logits": SPOILT}.items():
        values.astype("<f4").tofile(user.folder / f"{name}.f32")
        sidecar = {
            "shape": values.shape,
            "dtype": "f32",
            "layout": "row-major",
            "max": values.max(),
        }
        (user.folder / f"{name}.json").write_text(json.dumps(sidecar))
    os.utime(user.folder / "enc.block.0.out.f32", (1, 1))
    (user.folder / "transcript.json").write_text('{"text": "not a tensor"}')
    assert_holds(
        user, ".", {"enc.block.0.out": MATRIX.astype("f4"), "dec.logits": SPOILT.astype("f4")}
    )
    assert [item.name for item in tensorblame.open(user.folder)] == [
        "enc.block.0.out",
        "dec.logits",
    ]
    assert user.why(".")["faults"][0]["op"] == "dec.logits"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    np.save(folder / "a.npy", MATRIX)
    np.savez_compressed(folder / "a.npz", x=MATRIX, y=SPOILT)
    safetensors.torch.save_file(TENSORS, folder / "a.safetensors")
    torch.save({"model": torch.nn.Linear(2, 2), "more": [TENSORS]}, folder / "a.pt")
    torch.save([torch.ones(3)], folder / "a.pth", _use_new_zipfile_serialization=False)
    write_gguf(
        folder / "a.gguf", {"w": (np.ones((4, 144), np.uint8), gguf.GGMLQuantizationType.Q4_K)}
    )
    tensor = onnx.numpy_helper.from_array(MATRIX, "w")
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [tensor])), folder / "a.onnx"
    )
    return {path.name: path.read_bytes() for path in folder.iterdir()}


NAMES = ["a.npy", "a.npz", "a.safetensors", "a.pt", "a.pth", "a.gguf", "a.onnx"]


def refusal(user, name, contents):
    (user.folder / name).write_bytes(contents)
    result = user.tensorblame("stats", name)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert name in result.stderr
    return result.stderr


@pytest.mark.parametrize("name", NAMES)
def test_a_bad_download_is_refused_with_its_cause(user, samples, name):
    assert "truncated" in refusal(user, name, samples[name][: len(samples[name]) * 3 // 4])
    assert "git lfs pull" in refusal(user, name, b"version https://git-lfs.github.com/spec/v1\n")
    assert "empty" in refusal(user, name, b"")
    assert "corrupt" in refusal(user, name, b"\x07garbage" * 9)


@pytest.mark.parametrize("name", NAMES)
def test_random_damage_is_read_or_refused(tmp_path, samples, name):
    chance = random.Random(name)
    refused = 0
    for round_ in range(400):
        contents = bytearray(samples[name])
        for _ in range(chance.randint(1, 4)):
            contents[chance.randrange(len(contents))] = chance.choice(
                [0, 255, chance.randrange(256)]
            )
        path = tmp_path / f"{round_}{name}"
        path.write_bytes(contents)
        try:
            tensorblame.open(path).check()
        except tensorblame.Error:
            refused += 1
    assert 0 < refused < 400


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"shape": [2**40, 2**40], "data_offsets": [0, 4]}, "tensor w: shape"),
        ({"shape": [1], "data_offsets": [400, 404]}, "tensor w needs 4 bytes from offset 400"),
        ({"shape": [2], "data_offsets": [0, 4]}, "takes 8 bytes, but its offsets span 4"),
    ],
)
def test_an_impossible_header_names_the_tensor(user, entry, message):
    header = json.dumps({"w": {"dtype": "F32", **entry}}).encode()
    assert message in refusal(
        user, "a.safetensors", struct.pack("<Q", len(header)) + header + bytes(4)
    )


def test_a_file_cannot_reach_outside_its_folder_or_explode(user):
    index = json.dumps({"weight_map": {"w": "../secret.safetensors"}}).encode()
    assert "outside its own folder" in refusal(user, "a.safetensors.index.json", index)
    bomb = []
    for _ in range(60):
        bomb = [bomb, bomb]
    with zipfile.ZipFile(user.folder / "b.pt", "w") as archive:
        archive.writestr("b/data.pkl", pickle.dumps(bomb, 2))
    assert "repeats its own contents" in refusal(user, "a.pt", (user.folder / "b.pt").read_bytes())


def test_a_python_float_in_a_checkpoint_counts_if_it_is_nan(user):
    torch.save({"w": torch.ones(1), "loss": float("nan"), "lr": 0.1}, user.folder / "a.pt")
    assert [
        hit["tensor"] for hit in user.json("check", "a.pt")["hits"] if hit["rule"] == "nan"
    ] == ["loss"]
