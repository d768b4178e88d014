"""Model folders as people have them, and files in formats that are not read."""

import bz2
import gzip
import io
import lzma
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import onnx
import pandas
import pytest
import safetensors.numpy
import torch
from conftest import DATA
from test_formats import MATRIX, SPOILT, assert_holds, onnx_model, refusal

import tensorblame

POINTER = "version https://git-lfs.github.com/spec/v1\n"


def save(user, name, **arrays):
    path = user.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".safetensors":
        safetensors.numpy.save_file(arrays, path)
    else:
        torch.save({key: torch.tensor(array) for key, array in arrays.items()}, path)
    return path


def test_a_pipeline_has_its_weights_in_subfolders(user):
    for name in ("model_index.json", "unet/config.json", "tokenizer/merges.txt", "README.md"):
        user.write("{}", name)
    save(user, "unet/model.safetensors", w=SPOILT)
    save(user, "unet/model.fp16.safetensors", w=MATRIX)
    save(user, "unet/diffusion_pytorch_model.bin", w=MATRIX)
    save(user, "vae/diffusion_pytorch_model.bin", w=MATRIX)
    for part in (1, 2):
        save(user, f"text/deep/model-0000{part}-of-00002.safetensors", **{f"w{part}": MATRIX})
    expected = dict.fromkeys(["unet/model.fp16/w", "vae/w", "text/deep/w1", "text/deep/w2"], MATRIX)
    skipped = assert_holds(user, ".", {**expected, "unet/model/w": SPOILT})
    assert skipped == {"unet/diffusion_pytorch_model.bin"}


def test_a_models_own_names_stay_and_its_exports_are_listed(user):
    save(user, "model.safetensors", w=MATRIX)
    save(user, "2_Dense/pytorch_model.bin", w=SPOILT)
    model, arrays = onnx_model()
    (user.folder / "onnx").mkdir()
    onnx.save(model, user.folder / "onnx/model.onnx", save_as_external_data=True, location="data")
    (user.folder / "tf_model.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    user.write("<net/>", "openvino/openvino_model.xml")
    (user.folder / "openvino/openvino_model.bin").write_bytes(MATRIX.tobytes())
    user.write(POINTER, "original/consolidated.pth")
    user.write("?", "rust_model.ot")
    assert_holds(user, ".", {"w": MATRIX, "2_Dense/w": SPOILT})
    skipped = tensorblame.open(user.folder).skipped
    assert "HDF5" in skipped.pop("tf_model.h5")
    assert "OpenVINO" in skipped.pop("openvino/openvino_model.bin")
    assert "git lfs pull" in skipped.pop("original/consolidated.pth")
    assert set(skipped) == {"onnx/model.onnx", "onnx/data", "rust_model.ot"}

    (user.folder / "model.safetensors").unlink()
    assert "git lfs pull" in user.tensorblame("check", ".").stderr
    shutil.rmtree(user.folder / "original")
    exported = {f"onnx/{name}": array for name, array in arrays.items()}
    assert "onnx/data" not in assert_holds(user, ".", {**exported, "2_Dense/w": SPOILT})


def test_a_copy_in_a_subfolder_is_not_missing_from_another_model(user):
    for name in ("run/model", "run/checkpoint-5/model", "final/model"):
        save(user, f"{name}.safetensors", w=MATRIX)
    assert user.json("diff", "run", "final")["verdict"] == "identical"


def test_csv_lists_what_was_skipped_on_stderr(user):
    save(user, "model.safetensors", w=MATRIX)
    user.write("?", "other.gguf")
    result = user.tensorblame("stats", ".", "--csv")
    assert (len(result.stdout.splitlines()), "skipped: other.gguf" in result.stderr) == (2, True)


def test_damage_in_a_subfolder_is_not_passed_over(user):
    save(user, "model.safetensors", w=MATRIX)
    dense = save(user, "2_Dense/model.safetensors", w=MATRIX)
    dense.write_bytes(dense.read_bytes()[:-1])
    result = user.tensorblame("check", ".")
    assert (result.returncode, "2_Dense/model.safetensors" in result.stderr) == (2, True)


def test_hugging_faces_cache_of_links_to_blobs(user):
    for blob, name in [("1f", "model.safetensors"), ("2e", "2_Dense/model.safetensors")]:
        save(user, "draft.safetensors", w=MATRIX).rename(user.write("", f"repo/blobs/{blob}"))
        link = user.folder / "repo/snapshots/abc" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to("../" * (name.count("/") + 2) + f"blobs/{blob}")
    expected = {"w": MATRIX, "2_Dense/w": MATRIX}
    assert assert_holds(user, "repo/snapshots/abc", expected) == set()
    assert (
        assert_holds(user, "repo", {f"snapshots/abc/{k}": v for k, v in expected.items()}) == set()
    )


def test_links_to_folders_are_followed_once_and_never_loop(user):
    save(user, "model/step-5/model.safetensors", w=MATRIX)
    save(user, "shared/vae/model.safetensors", w=MATRIX)
    links = {"latest": "step-5", "self": ".", "step-5/up": "../..", "vae": "../shared/vae"}
    links |= {"vae2": "vae", "vae/again": ".", "knot": "knot"}
    for name, target in links.items():
        (user.folder / "model" / name).symlink_to(target)
    skipped = assert_holds(user, "model", {"step-5/w": MATRIX, "vae/w": MATRIX})
    assert skipped == {"latest/", "self/", "step-5/up/", "vae2/", "vae/again/", "knot"}


def test_the_walk_leaves_alone_what_is_not_a_model(user):
    save(user, "rank_0/model.pt", w=MATRIX)
    save(user, ".cache/model.pt", w=SPOILT)
    save(user, "a/" * 9 + "model.pt", w=SPOILT)
    user.write("home = /usr/bin", "venv/pyvenv.cfg")
    user.write("import site", "venv/lib/start.pth")
    shutil.copytree(DATA / "traces" / "1", user.folder / "trace")
    assert assert_holds(user, ".", {"rank_0/w": MATRIX}) == {"a/" * 9, "venv/", "trace/"}


def test_a_stage_dump_lists_what_it_does_not_read(user):
    for name, dtype in [("a", "f32"), ("b", "q7")]:
        np.ones(2, np.float32).tofile(user.folder / f"{name}.f32")
        user.write(f'{{"shape": [2], "dtype": "{dtype}"}}', f"{name}.json")
    np.save(user.folder / "c.npy", MATRIX)
    assert assert_holds(user, ".", {"a": [1, 1]}) == {"b", "c.npy"}


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def as_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("weights"))


def zip_of(name):
    def write(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, "x")

    return written(write)


FOREIGN = [
    *[("a plain pickle", pickle.dumps({"w": MATRIX}, protocol)) for protocol in range(6)],
    ("HDF5", b"\x89HDF\r\n\x1a\n" + bytes(99)),
    ("MessagePack", b"\x81\xa6params\x80"),
    ("TensorFlow Lite", b"\x1c\0\0\0TFL3" + bytes(9)),
    ("before GGUF", b"lmgg" + bytes(9)),
    ("gzip", gzip.compress(b"x")),
    ("bzip2", bz2.compress(b"x")),
    ("xz", lzma.compress(b"x")),
    ("a tar archive", written(as_tar)),
    ("Parquet", pandas.DataFrame({"x": [1]}).to_parquet()),
    ("Keras", zip_of("model.weights.h5")),
    ("a zip of other files", zip_of("model.safetensors")),
    ("this is text", b"1.5,2.5\n"),
]


@pytest.mark.parametrize(("format_", "contents"), FOREIGN, ids=[name for name, _ in FOREIGN])
def test_a_format_that_is_not_read_is_named_whatever_its_extension(user, format_, contents):
    for name in ("a.pt", "a.safetensors", "a.onnx", "a"):
        message = refusal(user, name, contents).removeprefix(str(user.folder))
        assert format_ in message and "corrupt" not in message


def test_a_folder_of_a_format_that_is_not_read_names_it(user):
    user.write("?", "model/assets.bin")
    (user.folder / "model" / "weights.pt").write_bytes(pickle.dumps(MATRIX))
    result = user.tensorblame("check", "model")
    assert (result.returncode, "weights.pt: this is a plain pickle" in result.stderr) == (2, True)
    save(user, "model/other.pt", w=MATRIX)
    assert assert_holds(user, "model", {"other/w": MATRIX}) == {"weights.pt", "assets.bin"}
