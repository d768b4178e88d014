"""A trace from someone else is only data, and one that is shared gives nothing away."""

import sys

import pytest
import torch

import tensorblame

FAULTY = "import torch; torch.tensor([-1.0]).sqrt().tolist()"


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tensorblame.record("trace", level="values"):
        torch.tensor([-1.0]).sqrt().tolist()
    return tmp_path / "trace"


@pytest.mark.parametrize("file", ["coding=unicode_escape ", "coding: utf-7", "a\rprint('RAN')#"])
def test_no_text_of_a_trace_becomes_code_in_a_repro(user, monkeypatch, file):
    monkeypatch.chdir(user.folder)
    model = torch.nn.Identity()
    name = "w\nprint('RAN') # +AAo-print('RAN') #"
    model.register_parameter(name, weight := torch.nn.Parameter(torch.zeros(1)))
    with tensorblame.record("trace"):
        torch.nn.Sequential(model, torch.nn.ReLU())(torch.ones(1))
        exec(compile("weight.sqrt().sum().backward()", file, "exec"))
        torch.optim.SGD([weight]).step()
    user.tensorblame("why", "trace", "--repro", "repro.py")
    assert "RAN" in (user.folder / "repro.py").read_text()
    result = user.call(sys.executable, "repro.py")
    assert result.stdout.splitlines()[1:] == ["1 elements are NaN or Inf"], result.stderr


def test_a_repro_passes_on_a_mode_and_no_other_text(user):
    source = """
        import torch
        torch.ops.aten.div.Tensor_mode(torch.ones(1), torch.zeros(1), rounding_mode="trunc").item()
    """
    user.run(source)
    assert user.tensorblame("why", "--repro", "repro.py").returncode == 1
    assert 'rounding_mode="trunc"' in (user.folder / "repro.py").read_text()

    # An extension may define an op in PyTorch's own namespace.
    source = """
        import torch
        library = torch.library.Library("aten", "FRAGMENT")
        library.define("log_to_file(Tensor self, str filename) -> Tensor")
        library.impl("log_to_file", lambda x, filename: x.log(), "CPU")
        torch.ops.aten.log_to_file(torch.zeros(1), "notes.txt").item()
    """
    user.run(source)
    result = user.tensorblame("why", "--repro", "other.py")
    assert (result.returncode, "log_to_file" in result.stdout) == (2, True)
    assert not (user.folder / "other.py").exists()


def test_a_linked_notice_is_not_followed(user, trace):
    user.write("a private note", "outside.txt")
    (trace / "notice-1").symlink_to(user.folder / "outside.txt")
    user.tensorblame("view", "trace", "--html", "page.html")
    shown = user.tensorblame("why", "trace").stdout + (user.folder / "page.html").read_text()
    assert ("a private note" in shown, "notice-1" in shown) == (False, True)


@pytest.mark.parametrize("part", ["process-*", "process-*/journal-*"])
def test_a_link_into_another_trace_is_not_followed(user, trace, part):
    (linked,) = trace.glob(part)
    linked.symlink_to(linked.rename(user.folder / "elsewhere"))
    result = user.tensorblame("why", "trace")
    assert (result.returncode, "sqrt" in result.stdout) == (2, False)
    assert "cp -rL" in result.stdout
    user.call("cp", "-rL", "trace", "copy")
    assert user.why("copy")["status"] == 1


def test_linked_values_are_not_followed(user, trace):
    (linked,) = trace.glob("process-*/values")
    linked.symlink_to(linked.rename(user.folder / "elsewhere"))
    result = user.tensorblame("export", "trace", "--to", "npz", "-o", "out.npz")
    assert (result.returncode, "symbolic link" in result.stderr) == (2, True)


@pytest.mark.parametrize("recorded_by", ["run", "record"])
def test_a_trace_holds_no_argument_of_the_command(user, recorded_by):
    secret = "--token=made-up-secret"
    if recorded_by == "run":
        user.run(FAULTY, secret, flags=["-o", "trace"])
    else:
        source = f"import tensorblame\nwith tensorblame.record('trace'): {FAULTY}"
        user.call(sys.executable, user.write(source), secret)
    assert user.why("trace")["status"] == 1
    files = [path for path in (user.folder / "trace").rglob("*") if path.is_file()]
    assert not any(b"made-up" in path.read_bytes() for path in files)
