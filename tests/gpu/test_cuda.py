"""Streams, graphs and arrays on a GPU."""

import pytest
import torch
from conftest import needs_gpu

import tensorblame

pytestmark = needs_gpu()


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
