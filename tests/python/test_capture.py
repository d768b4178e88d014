"""What the PyTorch adapter sees, and what it says when it cannot see."""

import ctypes
import subprocess
import sys

import pytest
import torch

import tensorblame

COMPILED = """
    import torch

    @torch.compile
    def distance(a, b):
        scores = (a - b).square().sum(-1)
        return scores.sqrt()

    weight = torch.nn.Parameter(torch.ones(4, 3))
    optimizer = torch.optim.SGD([weight], lr=0)
    for other in (torch.zeros(4, 3), torch.ones(4, 3)):
        distance(weight, other).sum().backward()
        optimizer.step()
    print(torch._dynamo.utils.counters["stats"]["unique_graphs"])
"""


@pytest.fixture
def recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tensorblame.record(tmp_path / "trace") as recording:
        yield recording


def only_fault(recording):
    (fault,) = recording.why()["faults"]
    return fault


def next_line():
    return sys._getframe(1).f_lineno + 1


def test_compiled_code_stays_compiled_and_its_region_is_named(user):
    assert user.run(COMPILED).stdout == "1\n"
    verdict = user.why()
    (fault,) = verdict["faults"]
    assert (fault["kernel"], fault["function"]) == ("compiled region", "distance")
    assert (fault["phase"], fault["step"]) == ("backward", 1)
    assert "--eager" in fault["remedy"]
    assert any("compiled region distance" in gap["what"] for gap in verdict["unobserved"])


def test_eager_looks_inside_compiled_code(user):
    assert user.run(COMPILED, flags=["--eager"]).stdout == "0\n"
    (fault,) = user.why()["faults"]
    assert (fault["op"], fault["line"]) == ("SqrtBackward0", 6)


def test_a_compiled_training_step_is_silent_and_unchanged(user):
    source = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        optimizer = torch.optim.Adam(model.parameters())
        mask = torch.full((4, 4), float("-inf")).triu(1)
        attend = torch.compile(lambda x: (model(x) + mask).log_softmax(-1)[:, 0].mean())
        step = torch.compile(optimizer.step)
        for _ in range(3):
            loss = attend(torch.randn(4, 4))
            loss.backward()
            step()
        print(loss.item().hex())
        print((loss - 9).log().item())
    """
    recorded = user.run(source)
    assert recorded.stdout == user.call(sys.executable, "program.py").stdout
    (fault,) = user.why()["faults"]
    assert (fault["op"], fault["step"]) == ("aten::log", 3)


class Wrapped(torch.Tensor):
    """A subclass around a real tensor, or around nothing."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, (2,))
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return cls(None if args[0].inner is None else op(args[0].inner))


def test_unreadable_tensors_are_listed(recording):
    torch.ones(3, device="meta").sqrt()
    Wrapped(None).sqrt()
    with torch._subclasses.FakeTensorMode():
        torch.ones(3).log().sum()
    torch.ones(2, 2).to_mkldnn().relu()
    listed = " ".join(gap["what"] for gap in recording.why()["unobserved"])
    assert "meta" in listed
    assert "subclass" in listed
    assert "mkldnn" in listed
    assert "could not be recorded" not in listed


def test_a_subclass_is_seen_through(recording):
    Wrapped(-torch.ones(2)).sqrt().inner.tolist()
    assert only_fault(recording)["op"] == "aten::sqrt"


@pytest.mark.filterwarnings("ignore")
def test_unusual_tensors_do_no_harm(recording):
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    assert torch.empty_like(freed).shape == (4,)
    grown = torch.ones(2)
    torch.cat([torch.ones(900), torch.ones(900)], out=grown)
    nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    quantised = torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8)
    results = [
        (nested * 2).unbind()[1],
        quantised.dequantize(),
        torch.eye(3).to_sparse_csr() @ torch.ones(3, 2),
        torch.ones([1] * 20).exp(),
        torch.ones(0, 3).sum(0),
        torch.tensor([1j]).conj().exp().real,
        torch.func.jvp(torch.sin, (torch.ones(2),), (torch.ones(2),))[1],
        torch.func.hessian(lambda x: x.cos().sum())(torch.ones(2)),
        torch.stack([torch.ones(1)] * 5000),
    ]
    assert all(result.isfinite().all() for result in results)
    verdict = recording.why()
    assert verdict["faults"] == []
    assert not any("could not be recorded" in gap["what"] for gap in verdict["unobserved"])


def test_the_gradient_of_an_in_place_op_on_a_view_has_its_line(recording):
    weight = torch.nn.Parameter(torch.zeros(4))
    hidden = weight * 1
    line = next_line()
    hidden[:2].sqrt_()
    hidden.sum().backward()
    torch.optim.SGD([weight]).step()
    fault = only_fault(recording)
    assert (fault["op"], fault["line"]) == ("SqrtBackward0", line)


def test_modules_are_named_from_the_outermost_model(recording):
    class Root(torch.nn.Module):
        def forward(self, x):
            return x.sqrt()

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.ModuleList([torch.nn.ReLU(), torch.nn.Sequential(Root())])

        def decode(self, x):
            return self.blocks[1](x)

    Model().decode(-torch.ones(1)).item()
    assert only_fault(recording)["module"] == "blocks.1.0"


def test_code_that_is_compiled_again_and_again_keeps_its_own_lines(recording):
    for line in range(1, 200):
        source = "\n" * (line - 1) + f"torch.tensor({150.5 - line}).sqrt().item()"
        exec(compile(source, f"cell-{line}", "exec"))
    first = recording.why()["faults"][0]
    assert (first["file"], first["line"]) == ("cell-151", 151)


def test_a_thread_that_python_did_not_start_is_recorded(recording):
    libc = ctypes.CDLL(None)
    thread = ctypes.c_ulong()
    work = ctypes.CFUNCTYPE(None)(lambda: (-torch.ones(1)).sqrt().item() and None)
    libc.pthread_create(ctypes.byref(thread), None, work, None)
    libc.pthread_join(thread, None)
    assert only_fault(recording)["op"] == "aten::sqrt"


def test_backward_on_the_engines_own_threads_is_recorded(user):
    """Past 60 nested calls, autograd carries on in a thread that Python does not own."""
    source = """
        import torch
        from torch.utils.checkpoint import checkpoint
        def nested(x, depth):
            if depth == 0:
                return x.sqrt()
            return checkpoint(nested, x, depth - 1, use_reentrant=True)
        weight = torch.nn.Parameter(torch.zeros(1))
        nested(weight, 70).backward()
        torch.optim.SGD([weight]).step()
    """
    user.run(source)
    assert [(fault["op"], fault["line"]) for fault in user.why()["faults"]] == [
        ("SqrtBackward0", 5)
    ]


def test_symbolic_tracing_gives_the_same_graph(user):
    source = """
        import torch
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
        shapes = [{0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}]
        print(torch.export.export(layer, (torch.ones(3, 5, 8),), dynamic_shapes=shapes).graph)
        choose = lambda x: torch.cond(x.sum() > 0, lambda x: x.exp(), torch.zeros_like, (x,))
        print(torch.compile(choose, dynamic=True, backend="aot_eager")(torch.ones(3)))
    """
    assert user.run(source).stdout == user.call(sys.executable, "program.py").stdout != ""


def test_a_busy_second_thread_neither_blocks_nor_breaks_recording(user):
    source = """
        import threading, torch
        def spin():
            while True:
                sum(range(1000))
                torch.ones(2).exp()
        threading.Thread(target=spin, daemon=True).start()
        x = torch.ones(1, requires_grad=True)
        for _ in range(100):
            (x * 2).backward()
        print(x.grad.item(), flush=True)
        import os; os._exit(0)
    """
    result = user.run(source)
    assert (result.returncode, result.stdout) == (0, "200.0\n")


def test_the_profiler_sees_the_same_ops(user):
    source = """
        import torch
        with torch.profiler.profile() as profile:
            torch.nn.functional.linear(torch.ones(2, 2), torch.ones(2, 2)).mul(2).sum()
        print([event.name for event in profile.events()])
    """
    assert user.run(source).stdout == user.call(sys.executable, "program.py").stdout != ""


def test_a_harmless_value_is_listed_once_with_its_fate(recording):
    for _ in range(5):
        line = next_line()
        torch.zeros(2, 2).masked_fill(torch.eye(2) > 0, -torch.inf).softmax(-1).tolist()
    (entry,) = recording.why()["harmless"]
    assert (entry["line"], entry["absorbed_by"]) == (line, "aten::_softmax")


def test_record_covers_its_block_and_the_processes_started_in_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    child = [sys.executable, "-c", "import torch; torch.zeros(1).log().item()"]
    with tensorblame.record() as outer:
        with tensorblame.record(tmp_path / "inner") as inner:
            (-torch.ones(1)).sqrt().item()
        subprocess.run(child, check=True)
    (-torch.ones(1)).acosh().item()
    assert [fault["op"] for fault in inner.why()["faults"]] == ["aten::sqrt"]
    assert [fault["op"] for fault in outer.why()["faults"]] == ["aten::sqrt", "aten::log"]
    with pytest.raises(tensorblame.Error, match="already exists"), tensorblame.record(inner.path):
        pass


def test_a_nan_that_was_read_out_does_not_hide_later_bad_input(tmp_path):
    with tensorblame.record(tmp_path / "trace") as recording:
        escaped = (torch.zeros(1) / 0).item()
        torch.tensor([escaped]).mul(2).item()
        torch.tensor([1, torch.nan], requires_grad=True).sum().backward()
    assert [fault["kind"] for fault in recording.why()["faults"]] == ["invalid", "input"]


@pytest.mark.parametrize("shape", [(0,), (1, 4, 0, 8), (3, 0)])
def test_an_empty_tensor_leaves_a_trace_of_values_readable(tmp_path, shape):
    with tensorblame.record(tmp_path / "trace", level="values"):
        torch.zeros(shape).exp()
    assert {item.numpy().shape for item in tensorblame.open(tmp_path / "trace")} == {shape}
