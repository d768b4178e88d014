"""stats, check, show and export, as a terminal and a script see them."""

import csv
import io
import json
import os
import subprocess
import sys

import numpy as np
import pexpect
import pytest
import safetensors.numpy
from conftest import DATA, EXECUTABLE, PROGRAMS

import tensorblame

WEIGHT = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
WEIGHT[2, 1:3, 4] = np.nan
TENSORS = {"w": WEIGHT, "big": np.array([1, 7e4]), "=tiny": np.full(3, 1e-9), "ids": np.arange(3)}


@pytest.fixture(autouse=True)
def model(user):
    np.savez(user.folder / "m.npz", **TENSORS)


def test_selecting_and_sorting(user):
    def names(*options):
        return [row["name"] for row in user.json("stats", "m.npz", *options)["tensors"]]

    assert names("--sort", "abs_max", "-r") == ["big", "w", "ids", "=tiny"]
    assert names("-n", "[wb]*", "-n", "/^i/", "--sort", "name") == ["big", "ids", "w"]
    assert user.tensorblame("stats", "m.npz", "-n", "none").returncode == 2
    rows = user.json("stats", DATA / "mindspore", "--step", "0,2-", "--op", "Neg", "--line", "15")
    assert [row["step"] for row in rows["tensors"]] == [0, 0, 2, 2]


def test_csv_holds_no_formula(user):
    rows = list(csv.DictReader(io.StringIO(user.tensorblame("stats", "m.npz", "--csv").stdout)))
    assert [row["name"] for row in rows] == ["w", "big", "'=tiny", "ids"]
    assert (rows[0]["shape"], rows[0]["nan"], rows[1]["max"]) == ("[4, 5, 6]", "2", "70000")


def test_check_locates_a_nan_and_warns_of_casts(user):
    result = user.tensorblame("check", "m.npz")
    assert result.returncode == 1
    assert "first at [2, 1, 4]" in result.stdout
    assert "in float16, 1 tensor would overflow: big" in result.stdout
    assert "in float16, 1 tensor would vanish: =tiny" in result.stdout
    assert user.tensorblame("check", "m.npz", "-n", "big").returncode == 0


@pytest.mark.parametrize(
    "text", ["2", "[1:3, ..., ::-2]", "-1,0,0", "..., 4", "[:, 9:]", "::-1,-9:2,"]
)
def test_show_slices_as_numpy_does(user, text):
    expected = eval(f"WEIGHT[{text.strip('[]')}]")
    shown = user.json("show", "m.npz", "w", text if text[0] == "[" else f"[{text}]")
    assert shown["shape"] == list(expected.shape)
    np.testing.assert_array_equal([float(value) for value in shown["values"]], expected.ravel())


def test_show_says_where_the_bad_values_are(user):
    assert user.json("show", "m.npz", "w")["bad_by_axis"] == [[2], [1, 2], [4]]
    assert "axis 1: 2 of 5 entries: 1-2" in user.tensorblame("show", "m.npz", "w").stdout
    assert "did you mean big?" in user.tensorblame("show", "m.npz", "bog").stderr
    assert "outside axis 0" in user.tensorblame("show", "m.npz", "w", "4").stderr


def test_colour_is_for_terminals_that_want_it(user):
    command = f"{EXECUTABLE} stats m.npz"
    assert b"\x1b[31m" in pexpect.run(command, cwd=user.folder, env={})
    assert b"\x1b" not in pexpect.run(command, cwd=user.folder, env={"NO_COLOR": "1"})
    assert "\x1b" not in user.tensorblame("stats", "m.npz").stdout


def test_a_closed_pipe_is_quiet(user):
    many = {f"t{i}": np.ones(1) for i in range(20000)}
    safetensors.numpy.save_file(many, user.folder / "many.safetensors")
    result = user.call("sh", "-c", f"{EXECUTABLE} stats many.safetensors | head -1")
    assert (result.stdout.split()[0], result.stderr) == ("name", "")


def read_stage(folder):
    return {
        path.stem: np.fromfile(path.with_suffix(".f32"), "<f4").reshape(
            json.loads(path.read_text())["shape"]
        )
        for path in folder.glob("*.json")
    }


@pytest.mark.parametrize(
    ("kind", "read"),
    [("npz", np.load), ("safetensors", safetensors.numpy.load_file), ("stage", read_stage)],
)
def test_exported_values_are_read_by_the_real_readers(user, kind, read):
    tensors = {
        **TENSORS,
        "fortran": np.asfortranarray(WEIGHT).astype(">f4"),
        "scalar": np.array(2.0),
    }
    np.savez_compressed(user.folder / "m.npz", **tensors)
    assert user.tensorblame("export", "m.npz", "--to", kind, "-o", "out").returncode == 0
    exported = read(user.folder / "out")
    assert sorted(exported) == sorted(tensors)
    for name, values in tensors.items():
        np.testing.assert_array_equal(
            exported[name], values.astype("f4") if kind == "stage" else values, strict=False
        )
    assert len(tensorblame.open(user.folder / "out")) == len(tensors)


def test_export_keeps_every_step_of_a_repeated_name(user):
    user.tensorblame("export", DATA / "mindspore", "--to", "npz", "-o", "out.npz")
    exported = np.load(user.folder / "out.npz")
    assert len(exported) == len(tensorblame.open(DATA / "mindspore"))
    assert np.isneginf(exported["rank0.Default/Log-op0:0@2"]).any()


def test_a_trace_exports_as_a_timeline_and_as_tfdbg2(user):
    trace = DATA / "traces" / "1"
    user.tensorblame("export", trace, "--to", "perfetto", "-o", "timeline.json")
    events = json.loads((user.folder / "timeline.json").read_text())["traceEvents"]
    assert len(events) == len(tensorblame.open(trace))
    assert any(event["name"] == "miner:sqrt" and event["dur"] > 0 for event in events)
    user.tensorblame("export", trace, "--to", "tfdbg2", "-o", "dump")
    assert [item.nan for item in tensorblame.open(user.folder / "dump")] == [
        item.nan for item in tensorblame.open(trace)
    ]


def test_export_is_whole_or_absent_and_replaces_only_by_force(user):
    kept = user.write("precious", "out")
    arguments = ["export", "m.npz", "--to", "stage", "-o"]
    assert user.tensorblame(*arguments, "out").returncode == 2
    no_values = user.tensorblame("export", DATA / "traces/1", "--to", "npz", "-o", "out", "--force")
    assert "only its summary" in no_values.stderr
    assert user.tensorblame(*arguments, ".", "--force").returncode == 2
    assert kept.read_text() == "precious"
    assert sorted(path.name for path in user.folder.iterdir()) == ["m.npz", "out"]
    assert user.tensorblame(*arguments, "out", "--force").returncode == 0
    assert (kept / "w.f32").exists()


def test_the_stage_dumper(user):
    prefix = subprocess.check_output([sys.executable, "-m", "tensorblame"], text=True).strip()
    link = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltensorblame"]
    user.call("c++", "-std=c++20", PROGRAMS / "dumps/stages.cpp", "-o", "stages", *link, check=True)
    assert user.call("./stages").stderr == ""
    assert not (user.folder / "new").exists()
    result = user.call(
        "./stages", env={"TENSORBLAME_DUMP_DIR": "new/dump", "TENSORBLAME_DUMP": "enc.*,../*"}
    )
    assert (result.returncode, result.stderr.count("cannot dump")) == (0, 1)
    names = ["enc.in", *[f"enc.block.out{suffix}" for suffix in ("", "#1", "#2", "#3", "#4")]]
    assert [item.name for item in tensorblame.open(user.folder / "new/dump")] == names
    dumped = read_stage(user.folder / "new/dump")
    assert dumped["enc.in"].tolist() == [[1, 4], [2, 5], [3, 6]]
    assert [dumped[name][0] for name in names[1:]] == [0, 1, 2, 3, 4]
    sidecar = json.loads((user.folder / "new/dump/enc.block.out.json").read_text())
    assert (sidecar["nan"], sidecar["order"], sidecar["stage"]) == (1, 1, 'a "stage"')
    assert [path.name for path in (user.folder / "new").iterdir()] == ["dump"]


@pytest.mark.parametrize(
    ("name", "values", "status"),
    [
        ("fc.weight", [[-np.inf] * 2] * 2, 1),
        ("fc.weight", [[0, -np.inf], [0, 0]], 1),
        ("fc.bias", [0, -np.inf, 0], 1),
        ("logit_scale", -np.inf, 1),
        ("loss", -np.inf, 1),
        ("logits", [1, np.inf], 1),
        ("logits", [1, -np.inf, 2], 0),
        ("attention.bias", [[0, -np.inf], [0, 0]], 0),
        ("padding_mask", [-np.inf], 0),
        ("best_loss", np.inf, 0),
    ],
)
def test_a_stored_mask_or_sentinel_is_told_from_a_broken_tensor(user, name, values, status):
    np.savez(user.folder / "x.npz", **{name: np.array(values)})
    assert [user.tensorblame(job, "x.npz").returncode for job in ("check", "why")] == [status] * 2


def test_force_spares_the_source_and_folders_of_other_things(user):
    notes = user.write("precious", "folder/notes.txt")
    weights = user.folder / "folder/model.safetensors"
    safetensors.numpy.save_file({"w": WEIGHT}, weights)
    before = weights.read_bytes()
    for source, kind, target in [
        ("m.npz", "npz", "folder/"),
        ("m.npz", "stage", "folder"),
        ("folder", "npz", weights),
    ]:
        result = user.tensorblame("export", source, "--to", kind, "-o", target, "--force")
        assert result.returncode == 2
    assert (notes.read_text(), weights.read_bytes()) == ("precious", before)
    again = ["export", "m.npz", "--to", "stage", "-o", "out", "--force"]
    assert [user.tensorblame(*again).returncode for _ in range(2)] == [0, 0]


def test_a_folder_says_what_is_missing_or_was_not_read(user):
    def save_shard(number):
        path = user.folder / f"model-0000{number}-of-00003.safetensors"
        safetensors.numpy.save_file({f"w{number}": WEIGHT}, path)

    save_shard(1)
    save_shard(3)
    assert "model-00002-of-00003.safetensors is missing" in user.tensorblame("check", ".").stderr
    save_shard(2)
    assert [entry["name"] for entry in user.json("check", ".")["skipped"]] == ["m.npz"]


def test_show_needs_no_name_for_one_tensor_and_prints_integers_whole(user):
    np.save(user.folder / "one.npy", np.array([2**53 + 1, 5]))
    assert "9007199254740993\n" in user.tensorblame("show", "one.npy", "[:1]").stdout


def test_the_version_names_the_back_ends(user):
    cpu, cuda = user.tensorblame("--version").stdout.splitlines()[1:]
    assert cpu.startswith("cpu: ")
    assert cuda.startswith("cuda: built" if os.environ.get("CUDA") == "ON" else "cuda: ")


def test_check_names_the_modules_that_would_overflow_in_float16(user):
    source = """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Softplus(), torch.nn.Tanh())
        torch.nn.init.ones_(model[0].weight), torch.nn.init.zeros_(model[0].bias)
        for x in 7e4, 9e4, torch.finfo().min:
            model(torch.tensor([x]))
    """
    user.run(source)
    casts = user.json("check")["casts"]
    assert [(cast["tensor"], cast["abs_max"]) for cast in casts] == [("0", 9e4), ("1", 9e4)]
