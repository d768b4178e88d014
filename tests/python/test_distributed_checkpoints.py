"""Folders that real ranks saved with torch.distributed.checkpoint, against the whole tensors."""

import pickle
import random
import resource
import shutil
import sys

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from conftest import PROGRAMS, Workspace
from test_formats import assert_holds
from torch.distributed.checkpoint.metadata import MetadataIndex

import tensorblame

# One worker of pytest runs them all, so that the ranks are started once.
pytestmark = [pytest.mark.xdist_group("checkpoints"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    user = Workspace(tmp_path_factory.mktemp("checkpoints"))
    result = user.call(sys.executable, PROGRAMS / "ranks" / "checkpoints.py")
    assert result.returncode == 0, result.stderr
    return user


@pytest.fixture
def copy(user, saves):
    return shutil.copytree(saves.folder / "plain", user.folder / "copy")


def edit_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def refusal(user, folder="copy"):
    result = user.tensorblame("check", folder)
    assert result.returncode == 2
    return result.stderr


@pytest.mark.parametrize(
    "path",
    [
        "plain",
        "plain/.metadata",
        "plain/__1_0.distcp",
        "file_per_shard",
        "threads",
        "safetensors",
        "hugging_face",
    ],
)
def test_shards_are_joined(saves, path):
    skipped = assert_holds(saves, path, torch.load(saves.folder / "layouts.pt"))
    assert all(name.endswith(".distcp") for name in skipped)  # A file may have only an empty shard.


def test_joined_tensors_export_and_compare_as_whole_ones(saves, user):
    user.tensorblame("export", saves.folder / "plain", "--to", "safetensors", "-o", "a.safetensors")
    assert_holds(user, "a.safetensors", torch.load(saves.folder / "layouts.pt"))
    assert saves.json("diff", "training.pt", "training")["verdict"] == "identical"


def test_a_training_state_is_healthy(saves):
    skipped = assert_holds(saves, "training", torch.load(saves.folder / "training.pt"))
    assert {"progress.epoch", "optimizer.param_groups.0.lr"} <= skipped
    assert saves.tensorblame("check", "training").returncode == 0


def test_ranks_that_saved_apart_are_joined_and_each_copy_is_checked(saves):
    rows = torch.load(saves.folder / "layouts.pt")["rows"]
    copies = {"own": [1, 1], "rank1/own": [1, 1], "rank2/own": [np.nan] * 2, "rank3/own": [1, 1]}
    assert_holds(saves, "apart", {"rows": rows, **copies})


def test_objects_odd_dtypes_and_the_files_beside_them(user):
    nibbles = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    state = {
        "nibbles": nibbles,
        "empty": torch.ones(0, 3),
        "loss": float("nan"),
        "generator": (1, np.arange(3)),
    }
    dcp.save(state, checkpoint_id=user.folder / "run" / "step-5")
    torch.save({"scale": torch.ones(2)}, user.folder / "run" / "step-5" / "meta.pt")
    expected = {"nibbles": [[0.5, 1, 6, -6]], "empty": np.ones((0, 3)), "loss": np.nan}
    expected |= {"generator.1": [0, 1, 2], "scale": [1, 1]}
    skipped = assert_holds(user, "run", {f"step-5/{name}": x for name, x in expected.items()})
    assert skipped == {"step-5/generator.0"}


def test_a_missing_or_short_file_is_named(user, saves, copy):
    data = copy / "__2_0.distcp"
    data.write_bytes(data.read_bytes()[:-9])
    assert "__2_0.distcp" in refusal(user) and "truncated" in refusal(user)
    data.unlink()
    assert "__2_0.distcp is missing" in refusal(user)
    (copy / ".metadata").unlink()
    assert ".metadata is missing" in refusal(user)
    shutil.copytree(saves.folder / "hugging_face", user.folder / "hub")
    next(user.folder.glob("hub/shard-00002-*")).unlink()
    assert "is a rank's part missing?" in refusal(user, "hub")


def test_a_file_from_another_save_is_noticed(user, saves, copy):
    shutil.copy(saves.folder / "training" / "__1_0.distcp", copy)
    assert "__1_0.distcp" in refusal(user)


def move_shard(metadata, offsets):
    chunk = metadata.state_dict_metadata["rows"].chunks[1]
    place = metadata.storage_data.pop(MetadataIndex("rows", chunk.offsets))
    chunk.offsets = torch.Size(offsets)
    metadata.storage_data[MetadataIndex("rows", offsets)] = place


def change_place(metadata, **fields):
    vars(metadata.storage_data[MetadataIndex("rows", (3, 0))]).update(fields)


def change_rows(metadata, **fields):
    vars(metadata.state_dict_metadata["rows"]).update(fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: move_shard(m, (2, 0)), "its shards overlap"),
        (lambda m: move_shard(m, (8, 0)), "does not fit"),
        (lambda m: move_shard(m, (-1, 0)), "does not fit"),
        (lambda m: move_shard(m, (3,)), "does not fit"),
        (lambda m: m.state_dict_metadata["rows"].chunks.pop(), "leave out 3 of its elements"),
        (lambda m: m.state_dict_metadata["rows"].chunks.__imul__(2), "no place of its own"),
        (lambda m: change_rows(m, size=torch.Size([2**40, 2**40])), "more than 2^63"),
        (lambda m: change_place(m, length=2**62), "truncated"),
        (lambda m: change_place(m, offset=-1), "truncated"),
        (lambda m: change_place(m, relative_path="../x"), "outside its own folder"),
        (lambda m: change_place(m, relative_path="__0_0.distcp", offset=1), "on top of"),
        (
            lambda m: setattr(m.state_dict_metadata["rows"].properties, "dtype", torch.int32),
            "does not hold the int32[3, 3] shard of tensor rows",
        ),
    ],
)
def test_metadata_that_does_not_add_up_is_refused(user, copy, change, message):
    edit_metadata(copy, change)
    assert message in refusal(user)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: change_place(m, transform_descriptors=["stream.zstd/1"]),
        lambda m: setattr(m.state_dict_metadata["rows"].properties, "dtype", torch.bits8),
    ],
)
def test_a_compressed_shard_or_an_unknown_dtype_skips_one_tensor(user, saves, copy, change):
    edit_metadata(copy, change)
    others = torch.load(saves.folder / "layouts.pt")
    del others["rows"]
    assert assert_holds(user, "copy", others) == {"rows"}


def test_random_damage_to_the_metadata_is_read_or_refused(copy):
    chance, original, refused = random.Random(0), (copy / ".metadata").read_bytes(), 0
    for _ in range(600):
        contents = bytearray(original)
        contents[chance.randrange(len(contents))] = chance.choice(
            [0, 1, 255, chance.randrange(256)]
        )
        (copy / ".metadata").write_bytes(contents)
        try:
            for item in tensorblame.open(copy):
                item.values()
        except tensorblame.Error:
            refused += 1
    assert 0 < refused < 600


def test_a_tensor_larger_than_memory_is_checked_and_exported(user):
    """One 24 MiB shard is linked 16 times side by side, to be read in 192 MiB."""
    rows, columns, count = 2048, 3072, 16
    shard = torch.ones(rows, columns)
    shard[5, 7] = float("nan")
    folder = user.folder / "wide"
    dcp.save({"w": shard}, checkpoint_id=folder)

    def widen(metadata):
        tensor, (place,) = metadata.state_dict_metadata["w"], metadata.storage_data.values()
        tensor.size = torch.Size([rows, columns * count])
        for i in range(1, count):
            offsets = torch.Size([0, columns * i])
            tensor.chunks.append(type(tensor.chunks[0])(offsets, shard.shape))
            (folder / f"__{i}_0.distcp").hardlink_to(folder / place.relative_path)
            moved = type(place)(f"__{i}_0.distcp", place.offset, place.length)
            metadata.storage_data[MetadataIndex("w", offsets)] = moved

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (192 << 20, 192 << 20))

    edit_metadata(folder, widen)
    export = ["export", "wide", "--to", "safetensors", "-o", "w.safetensors"]
    assert user.tensorblame(*export, preexec_fn=limit).returncode == 0
    for path in ("wide", "w.safetensors"):
        found = user.tensorblame("check", path, preexec_fn=limit).stdout
        assert f"nan = {count}," in found and "first at [5, 7]" in found
    (user.folder / "w.safetensors").unlink()
