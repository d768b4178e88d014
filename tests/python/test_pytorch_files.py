"""All that PyTorch saves in one file, against what it was given."""

import io
import json
import pickle
import zipfile
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
import torch
from test_formats import SPOILT, assert_holds
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._trace import trace

import tensorblame

pytestmark = pytest.mark.filterwarnings("ignore")
INF = torch.tensor(float("inf"))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(7, 7)
        self.tied = torch.nn.Parameter(self.fc.weight.data.t()[1:])
        self.register_buffer("count", torch.tensor(3))
        self.register_buffer("halves", torch.ones(7, dtype=torch.bfloat16), persistent=False)
        self.table = torch.tensor(SPOILT).float()

    def forward(self, x):
        return self.fc(x) + self.table + self.halves * self.count + self.tied.sum()


def rewrite_zip(path, change=lambda members: None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol(user, protocol, zipped):
    model = torch.nn.Linear(3, 2)
    plain = {
        "view": torch.tensor(SPOILT)[1:, ::2],
        "naïve\\ключ\n😀": torch.ones(2, dtype=torch.uint16),
        "array": np.asfortranarray(SPOILT, np.float32),
        "no_bytes": np.ones((0, 2)),
        "loss": float("nan"),
        "numpy_loss": np.float32("nan"),
    }
    settings = {"lr": 0.1, "seed": 2**70, "on": True, "score": np.float64(1)}
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(
        {"model": model, 7: plain["view"], **plain, **settings}, user.folder / "a.pt", **options
    )
    weights = {f"model.{name}": value for name, value in model.state_dict().items()}
    assert assert_holds(user, "a.pt", {**weights, "7": plain["view"], **plain}) == set(settings)


def test_the_strings_and_instances_of_python_2(user):
    array = pickle.dumps(np.array([10, 92, 200], np.uint8), 0)
    start = array.index(b"c_codecs\nencode\n")
    # Python 2 wrote bytes as quoted strings, and had a class of its own for old-style instances.
    array = array[:start] + b"S'b'\ntR(I1\n(I3\ntcnumpy\ndtype\n(S'u1'\ntRI00\nS'\\n\\\\\\xc8'\ntb"
    with zipfile.ZipFile(user.folder / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", b"(i__main__\nState\n(dS'x'\n" + array + b"sb.")
    assert_holds(user, "a.pt", {"x": [10, 92, 200]})


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128, torch.float16, torch.int16])
def test_the_negation_and_conjugation_bits(tmp_path, dtype):
    base = (torch.randn(300, 70, dtype=torch.complex128) * 9).to(dtype).t()[1:]
    views = {"neg": base._neg_view(), "conj": base.conj(), "both": base.conj()._neg_view()}
    if dtype.is_complex:
        views["imag"] = base.clone().conj().imag
    torch.save(views, tmp_path / "a.pt")
    source = tensorblame.open(tmp_path / "a.pt")
    for name, view in views.items():
        expected = view.resolve_conj().resolve_neg().numpy()
        np.testing.assert_array_equal(source[name].numpy(), expected, strict=True)
        if not view.is_complex():
            assert (source[name].min, source[name].max) == (expected.min(), expected.max())


def test_rare_things_are_read_or_skipped_one_by_one(user):
    pairs = torch.tensor([[0x21, 0x43], [0xF7, 0x80]], dtype=torch.uint8)
    noted = torch.nn.Parameter(torch.ones(2))
    noted.scale = torch.tensor([4.0, 5.0])
    contents = {
        "float4": pairs.view(torch.float4_e2m1fn_x2).t(),
        "bits": torch.zeros(2, dtype=torch.uint8).view(torch.bits8),
        "brain": np.array([1.5, np.nan], ml_dtypes.bfloat16),
        "eight": np.array([1.5, -2], ml_dtypes.float8_e4m3fn),
        "void": np.zeros(2, "V2"),
        "storage": torch.arange(3.0).storage(),
        "noted": noted,
        "quantised": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    }
    torch.save(contents, user.folder / "a.pt")
    expected = {"float4": [[0.5, 1, 6, -6], [1.5, 2, 0, -0.0]], "storage": [0, 1, 2]}
    expected |= {"brain": [1.5, np.nan], "eight": [1.5, -2], "noted": [1, 1], "noted.scale": [4, 5]}
    assert assert_holds(user, "a.pt", expected) == {"bits", "void", "quantised"}


def test_what_was_not_read_is_shown_before_mere_settings(user):
    settings = {f"setting{i}": i for i in range(20)}
    torch.save(
        {**settings, "w": torch.ones(2), "ghost": torch.ones(2, device="meta")},
        user.folder / "a.pt",
    )
    assert "skipped: ghost" in user.tensorblame("check", "a.pt").stdout


def test_torchscript_attributes_constants_and_other_members(user):
    net = Net().eval()
    net.flipped = torch.tensor([1 + 2j]).conj().imag
    tensors = {**net.state_dict(), "halves": net.halves}
    script(net).save(user.folder / "scripted.pt", _extra_files={"notes.bin": "x"})
    attributes = {**tensors, "table": net.table, "flipped": [-2]}
    assert "extra/notes.bin" in assert_holds(user, "scripted.pt", attributes)
    trace(net, torch.ones(7), check_trace=False).save(user.folder / "traced.pt")
    skipped = assert_holds(user, "traced.pt", {**tensors, "constants.0": net.table})
    assert [name for name in skipped if "inputs" in name] == ["traced_inputs.pkl"]
    freeze(script(net)).save(user.folder / "frozen.pt")
    (hit,) = [hit for hit in user.json("check", "frozen.pt")["hits"] if hit["rule"] == "nan"]
    assert hit["tensor"].startswith("constants.")


@pytest.fixture(scope="module")
def program():
    return torch.export.export(Net(), (torch.ones(7),))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_exported_program(user, program, compression):
    torch.export.save(program, user.folder / "a.pt2")
    if compression != zipfile.ZIP_STORED:
        rewrite_zip(user.folder / "a.pt2", compression=compression)
    skipped = assert_holds(user, "a.pt2", {**program.state_dict, **program.constants})
    assert skipped == {"data/sample_inputs/model.pt"}


def test_several_exported_programs_and_the_weights_of_a_compiled_one(user, program):
    from torch.export.pt2_archive._package import package_pt2
    from torch.export.pt2_archive._package_weights import TensorProperties, Weights

    package_pt2(user.folder / "a.pt2", exported_programs={"a": program, "b": program})
    tensors = {**program.state_dict, **program.constants}
    assert_holds(user, "a.pt2", {f"{m}/{name}": x for name, x in tensors.items() for m in "ab"})
    weight, library = torch.tensor(SPOILT), user.write("code", "model.so")
    files = [str(library), Weights({"w": (weight, TensorProperties(weight))})]
    package_pt2(user.folder / "b.pt2", aoti_files=files)
    assert "data/aotinductor/model/model.so" in assert_holds(user, "b.pt2", {"weight_0": weight})


@pytest.mark.parametrize(
    "names",
    [
        ("serialized_exported_program.json", "serialized_state_dict.pt", "serialized_constants.pt"),
        ("a/archive_format", "a/data/weights/model.pt", "a/data/constants/model.pt"),
    ],
)
def test_older_layouts_of_an_exported_program(user, names):
    with zipfile.ZipFile(user.folder / "a.pt2", "w") as archive:
        for name, contents in zip(
            names, [b"pt2", saved({"w": torch.ones(2)}), saved({})], strict=True
        ):
            archive.writestr(name, contents)
    assert assert_holds(user, "a.pt2", {"w": [1, 1]}) == set()


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"dtype": 99}, 1, "skipped: fc.bias (its dtype, 99"),
        ({"sizes": [{"as_int": 8}]}, 2, "tensor fc.bias needs 32 bytes"),
        ({"storage_offset": {"as_int": -1}}, 2, "tensor fc.bias needs"),
        ({"strides": []}, 2, "impossible strides"),
    ],
)
def test_an_odd_entry_in_an_exported_program(user, program, change, status, message):
    def edit(members):
        config = json.loads(members[name := "a/data/weights/model_weights_config.json"])
        config["config"]["fc.bias"]["tensor_meta"] |= change
        members[name] = json.dumps(config)

    torch.export.save(program, user.folder / "a.pt2")
    rewrite_zip(user.folder / "a.pt2", edit)
    result = user.tensorblame("check", "a.pt2")
    assert (result.returncode, message in result.stdout + result.stderr) == (status, True)


def module_with(**tensors):
    module = torch.nn.Module()
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor)
    return module


def adam_with_an_infinite_moment():
    parameters = [torch.nn.Parameter(torch.ones(2)), torch.nn.Parameter(torch.tensor(1.0))]
    optimizer = torch.optim.Adam(parameters)
    (parameters[0].sum() + 1e30 * parameters[1]).backward()
    optimizer.step()
    return optimizer.state_dict()


WEIGHTS = torch.nn.Linear(2, 2).state_dict()
OBSERVER = module_with(min_val=INF.repeat(3), max_val=-INF.repeat(3)).state_dict()
PLAIN_ATTRIBUTE = torch.nn.Linear(2, 2)
PLAIN_ATTRIBUTE.lowest = INF


@pytest.mark.parametrize(
    ("contents", "status"),
    [
        ({"state_dict": WEIGHTS, "callbacks": {"A": {"monitor": None, "kth_value": INF}}}, 0),
        ({"model": WEIGHTS, "anything": -INF, "random": torch.get_rng_state()}, 0),
        ({"model": WEIGHTS, "records": {"val": INF[None]}, "list": [INF]}, 0),
        ({"epoch": 3, "lowest": INF}, 0),
        (PLAIN_ATTRIBUTE, 0),
        ({"model": OBSERVER}, 0),
        ({"model": WEIGHTS, "lowest": INF - INF}, 1),
        ({"model": WEIGHTS, "history": torch.tensor([1, float("inf")])}, 1),
        ({"model": {**WEIGHTS, "logit_scale": INF}, "epoch": 3}, 1),
        ({**WEIGHTS, "logit_scale": INF, "_extra_state": None}, 1),
        ({"model": WEIGHTS, "criterion": module_with(scale=INF).state_dict()}, 1),
        ({"model": WEIGHTS, "criterion": module_with(scale=INF)}, 1),
        ({"model": WEIGHTS, "temperature": torch.nn.Parameter(INF)}, 1),
        ({"model": WEIGHTS, "optimizer": adam_with_an_infinite_moment()}, 1),
        (OrderedDict(logit_scale=INF), 1),
        (INF, 1),
        ({"best_model": {**WEIGHTS, "logit_scale": INF}}, 1),
        ({"mask_decoder.weight": torch.tensor([1, -float("inf")])}, 1),
    ],
)
def test_a_lone_inf_is_a_sentinel_only_outside_the_weights(user, contents, status):
    torch.save(contents, user.folder / "a.ckpt")
    assert [user.tensorblame(job, "a.ckpt").returncode for job in ("check", "why")] == [status] * 2


def test_a_checkpoint_with_a_sentinel_compares_as_a_checkpoint(user):
    torch.save({"model": WEIGHTS, "lowest": INF}, user.folder / "a.ckpt")
    assert user.json("diff", "a.ckpt", "a.ckpt")["verdict"] == "identical"
