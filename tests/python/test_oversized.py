"""Input past the limits is refused with its name, in 1 GiB of memory and a few seconds of CPU."""

import resource
import struct
import zipfile

import numpy as np
import pytest
import torch
from conftest import DATA

MIB = 1 << 20


def safetensors_with(header):
    return struct.pack("<Q", len(header)) + header


def zipped(path, name, start, filler, mebibytes):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, start + filler * (mebibytes * MIB // len(filler)))


def npy_header(shape):
    text = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00v\x00" + text.encode()


def with_hole(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def gguf_with(tensors, entries, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, entries) + rest


LEGACY = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.\x80\x02M\xe9\x03.\x80\x02}."
FILES = {
    "long-header.safetensors": lambda p: with_hole(p, struct.pack("<Q", 3 << 30) + b"{", 4 << 30),
    "many-values.safetensors": lambda p: p.write_bytes(
        safetensors_with(b'{"a":[' + b"0," * 40 * MIB + b"0]}")
    ),
    "deep.safetensors": lambda p: p.write_bytes(safetensors_with(b'{"a":' + b"[" * 80 * MIB)),
    "shape.npy": lambda p: p.write_bytes(npy_header((1 << 40, 1 << 20))),
    "bomb.npz": lambda p: zipped(p, "a.npy", npy_header((1 << 40,)), b"\0", 8),
    "tensors.gguf": lambda p: with_hole(p, gguf_with(1 << 60, 0), 4 << 30),
    "entries.gguf": lambda p: with_hole(p, gguf_with(0, 1 << 60), 4 << 30),
    "strings.gguf": lambda p: with_hole(
        p, gguf_with(1, 1, struct.pack("<QIIQ", 0, 9, 8, 1 << 60)), 4 << 30
    ),
    "objects.pt": lambda p: zipped(p, "a/data.pkl", b"\x80\x02", b"]", 64),
    "marks.pt": lambda p: zipped(p, "a/data.pkl", b"\x80\x02", b"(", 200),
    "memo.pt": lambda p: p.write_bytes(LEGACY + b"\x80\x02]r\xff\xff\xff\xffj\xfe\xff\xff\xff."),
    "copies.pt": lambda p: zipped(p, "a/data.pkl", b"\x80\x02]q\x00", b"h\x00", 200),
    "names.pt": lambda p: torch.save({"k" * MIB: [torch.ones(1)] * 100_000}, p),
    "tensors.onnx": lambda p: p.write_bytes(b"\x3a\x80\x80\x80\x20" + b"\x2a\x00" * 32 * MIB),
}


def refusal(user, *arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    result = user.tensorblame(*arguments, preexec_fn=limit)
    assert result.returncode == 2, result.stderr
    assert "bad_alloc" not in result.stderr
    return result.stderr


@pytest.mark.parametrize("name", FILES)
def test_files(user, name):
    FILES[name](user.folder / name)
    assert name in refusal(user, "stats", name)
    (user.folder / name).unlink()


@pytest.mark.parametrize(
    "command", [["show"], ["diff", "a.pt"], ["export", "--to", "npz", "-o", "out"]]
)
@pytest.mark.parametrize("kind", ["broadcast", "sparse"])
def test_a_small_file_that_stands_for_terabytes(user, kind, command):
    shape = (1 << 20, 1 << 20)
    huge = (
        torch.ones(1).expand(shape)
        if kind == "broadcast"
        else torch.empty(shape, layout=torch.sparse_coo)
    )
    torch.save({"huge": huge}, user.folder / "a.pt")
    assert user.json("stats", "a.pt")["tensors"][0]["count"] == 1 << 40
    assert "limit" in refusal(user, command[0], "a.pt", *command[1:])


def test_rules_tolerances_and_segments(user):
    np.save(user.folder / "a.npy", [1.0])
    with_hole(user.folder / "big", b"nan", 4 << 30)
    assert "big" in refusal(user, "check", "a.npy", "--rules", "big")
    assert "big" in refusal(user, "diff", "a.npy", "a.npy", "--tolerances", "big")
    for rule in ("(" * 100_000, "not " * 30_000 + "nan", "/((a{255}){255}){255}/ if nan"):
        refusal(user, "check", "a.npy", "--watch", rule)
    user.call("cp", "-r", DATA / "traces" / "1", "trace")
    with_hole(next(user.folder.glob("trace/process-*/journal-*")), b"", 4 << 30)
    assert "journal" in refusal(user, "why", "trace")
