"""These need a GPU. `make gpu-check` runs them, and then a missing one is a failure."""

import json
import os

import pytest
import torch
from conftest import PROGRAMS

import tensorblame

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() and "TENSORBLAME_REQUIRE_GPU" not in os.environ, reason="no GPU"
)
ANSWERS = json.loads((PROGRAMS / "nan" / "expected.json").read_text())

# Random numbers are drawn on the CPU, so that each program meets the data that its answer is for.
ON_THE_GPU = """
    import runpy, sys, torch
    from torch.overrides import TorchFunctionMode

    DRAWS = {torch.rand, torch.randn, torch.randint, torch.randperm}
    FILLS = {"uniform_", "normal_", "kaiming_uniform_", "trunc_normal_"}

    class DrawOnTheCpu(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            kwargs = dict(kwargs or {})
            if function in DRAWS:
                return function(*args, **kwargs | {"device": "cpu"}).cuda()
            if function.__name__ in FILLS:
                target = kwargs.pop("tensor") if "tensor" in kwargs else args[0]
                with torch.no_grad():
                    return target.copy_(function(target.cpu(), *args[1:], **kwargs))
            return function(*args, **kwargs)

    torch.set_default_device("cuda")
    with DrawOnTheCpu():
        runpy.run_path(sys.argv[1], run_name="__main__")
"""


@pytest.mark.parametrize("name", ANSWERS)
def test_training_scripts(user, name):
    program, answer = PROGRAMS / "nan" / name, ANSWERS[name]
    # Under site-packages, the launcher's own lines are not taken for the program's.
    result = user.run(user.write(ON_THE_GPU, "site-packages/launch.py"), program)
    faults = user.why()["faults"]
    assert (result.returncode, len(faults)) == (answer["faulty"],) * 2, result.stderr
    for fault in faults:
        assert (fault["line"] in answer["lines"], fault["phase"]) == (True, answer["phase"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int64])
def test_arrays_are_read_on_their_own_stream(dtype):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 12, 1 << 10, device="cuda", dtype=dtype)
        torch.cuda._sleep(10**8)
        x[5, 7] = 3
        summary, difference = tensorblame.summarize(x.T), tensorblame.compare(x * 0, x)
    assert (summary.max, summary.zero, difference.first) == (3, x.numel() - 1, (5, 7))


def test_any_dlpack_producer_is_read():
    class Foreign:
        def __dlpack__(self, **options):
            return torch.arange(9.0, device="cuda").__dlpack__(**options)

    assert tensorblame.summarize(Foreign()).mean == 4


def test_recording_does_not_wait_for_the_stream(tmp_path):
    x = torch.ones(1 << 20, device="cuda")
    with tensorblame.record(tmp_path / "t"):
        (x + 1).sum().item()
        torch.cuda._sleep(4 * 10**9)
        for _ in range(100):
            x = x + 1
        assert not torch.cuda.current_stream().query()
    assert tensorblame.open(tmp_path / "t").select(op="add")[-1].mean == 101


def test_a_graph_is_captured_whole_and_listed_as_unobserved(tmp_path):
    x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with tensorblame.record(tmp_path / "t") as recording:
        y = x + 1
        with torch.cuda.graph(graph):
            y.mul_(2)
        graph.replay()
        assert y.sum().item() == 32
    assert ["CUDA graph" in gap["what"] for gap in recording.why()["unobserved"]] == [True, True]


def test_mixed_precision_training_is_unchanged_and_silent(tmp_path):
    def train():
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 8)).cuda()
        optimizer, scaler = (
            torch.optim.AdamW(model.parameters()),
            torch.amp.GradScaler(init_scale=2**24),
        )
        for _ in range(20):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = model(torch.randn(32, 64, device="cuda")).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return model[0].weight

    with tensorblame.record(tmp_path / "t") as recording:
        recorded = train()
    assert torch.equal(recorded, train())
    assert (recording.why()["faults"], recording.why()["unobserved"]) == ([], [])


def test_a_tensor_moves_to_the_gpu_and_back():
    moved = tensorblame.Tensor(torch.arange(6.0)).to("cuda:0")
    assert (moved.device, tensorblame.summarize(moved).max) == ("cuda:0", 5)
    assert moved[1:3].numpy().tolist() == [1, 2]
