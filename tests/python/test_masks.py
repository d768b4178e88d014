"""A mask neither hides an error from a diff nor is taken for one."""

import math

import pytest
import torch
from safetensors.torch import save_file

import tensorblame

LEVELS = ["stats", "sketch", "values"]
LOWEST = "lowest"
Q, K, V = torch.randn(3, 2, 32, 16, generator=torch.Generator().manual_seed(0))
FUTURE = torch.ones(32, 32).triu(1).bool()


def mask_of(fill, dtype=torch.float32, where=FUTURE):
    fill = torch.finfo(dtype).min if fill == LOWEST else fill
    return torch.zeros(2, 32, 32, dtype=dtype).masked_fill(where, fill)


def attend(trace, level, mask, scale=0.25, stops_at_scores=False):
    q, k, v = (x.to(mask.dtype) for x in (Q, K, V))
    with tensorblame.record(trace, level=level):
        scores = torch.baddbmm(mask, q.clone(), k.mT, alpha=scale)
        if not stops_at_scores:
            scores.softmax(-1) @ v
    return trace


def masks():
    for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.float16):
        for fill in (-math.inf, LOWEST, -1e9, -3e4, -1e4):
            if (dtype, fill) != (torch.float16, -1e9):
                yield pytest.param(mask_of(fill, dtype), id=f"{dtype}-{fill}")
    yield pytest.param(mask_of(-1e4) + mask_of(-1e4, where=torch.arange(32) > 27), id="summed")
    yield pytest.param(mask_of(-1e9, where=FUTURE.triu(31)), id="one-element")


@pytest.mark.parametrize("mask", list(masks()))
def test_a_wrong_scale_under_a_mask_is_placed_and_explained(tmp_path, mask):
    traces = attend(tmp_path / "a", "values", mask), attend(tmp_path / "b", "values", mask, 0.5)
    first = tensorblame.diff(*traces)["first"]
    assert (first["candidate"]["name"], first["explanation"]) == ("baddbmm", "scale 2")


@pytest.mark.parametrize("level", ["stats", "sketch"])
@pytest.mark.parametrize("mask", list(masks()))
def test_it_is_found_without_values_too(tmp_path, level, mask):
    traces = attend(tmp_path / "a", level, mask), attend(tmp_path / "b", level, mask, 0.5)
    assert tensorblame.diff(*traces)["verdict"] == "diverged"


@pytest.mark.parametrize("level", ["stats", "sketch"])
def test_a_result_that_a_mask_hides_does_not_pass(tmp_path, level):
    reference, same, wrong = (
        attend(tmp_path / name, level, mask_of(-1e9), scale, stops_at_scores=True)
        for name, scale in (("a", 0.25), ("b", 0.25), ("c", 0.5))
    )
    assert tensorblame.diff(reference, same)["verdict"] == "identical"
    (doubt,) = tensorblame.diff(reference, wrong)["doubts"]
    assert "--level values" in doubt["remedy"]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fill", [-math.inf, LOWEST, -1e9, -1e4])
def test_any_two_masks_agree_in_a_run(tmp_path, level, dtype, fill):
    reference = attend(tmp_path / "a", level, mask_of(-1e9))
    diff = tensorblame.diff(reference, attend(tmp_path / "b", level, mask_of(fill, dtype)))
    assert diff["verdict"] == ("identical" if dtype == torch.float32 else "noise")


@pytest.mark.parametrize("level", ["sketch", "values"])
def test_exact_tells_two_masks_apart(tmp_path, level):
    traces = (attend(tmp_path / str(fill), level, mask_of(fill)) for fill in (-1e9, -1e4))
    assert tensorblame.diff(*traces, exact=True)["verdict"] == "diverged"


def test_a_mask_in_another_place_is_named(tmp_path):
    reference = attend(tmp_path / "a", "values", mask_of(-1e9))
    candidate = attend(tmp_path / "b", "values", mask_of(-1e9, where=FUTURE.triu(2)))
    explanation = tensorblame.diff(reference, candidate)["first"]["explanation"]
    assert "masked in the reference only, as at [0, 0, 1]" in explanation


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (Q.flatten().index_fill(0, torch.tensor([7]), -3e4), -6e4),  # An outlier.
        (Q.flatten() * 5e3 - 1e4, -1e5),  # Large numbers, with no gap among them.
        (torch.full((8,), -2e4), -5e4),
    ],
)
def test_large_data_is_no_mask(tmp_path, reference, candidate):
    wrong = torch.where(reference < -9e3, candidate, reference)
    for name, x in (("a", reference), ("b", wrong)):
        with tensorblame.record(tmp_path / name, level="values"):
            x.clone()
    assert tensorblame.diff(tmp_path / "a", tmp_path / "b")["verdict"] == "diverged"


def diff_checkpoints(folder, reference, candidate, name="bias"):
    save_file({"w": V, "bias": reference}, folder / "a.safetensors")
    save_file({"w": V, name: candidate}, folder / "b.safetensors")
    return tensorblame.diff(folder / "a.safetensors", folder / "b.safetensors")


@pytest.mark.parametrize("name", ["bias", "renamed"])
@pytest.mark.parametrize(
    ("reference", "candidate"), [(-1e9, -1e4), (LOWEST, -1e9), (-math.inf, LOWEST), (-1e4, -65504)]
)
def test_two_masks_are_not_equal_weights(tmp_path, name, reference, candidate):
    first = diff_checkpoints(tmp_path, mask_of(reference), mask_of(candidate), name)["first"]
    assert first["explanation"].startswith("a mask of -")


def test_a_stored_mask_may_be_rounded_and_hides_nothing(tmp_path):
    bias = Q @ K.mT
    reference = bias + mask_of(-1e9)
    assert diff_checkpoints(tmp_path, reference, reference.bfloat16())["verdict"] == "noise"
    assert diff_checkpoints(tmp_path, mask_of(-1e9), mask_of(-1e9).bfloat16())["verdict"] == "noise"
    first = diff_checkpoints(tmp_path, reference, 2 * bias + mask_of(-1e9))["first"]
    assert first["explanation"] == "scale 2"


@pytest.mark.parametrize("level", LEVELS)
def test_a_mask_may_be_added_on_one_side_and_filled_in_on_the_other(tmp_path, level):
    with tensorblame.record(tmp_path / "a", level=level):
        (Q @ K.mT + torch.full((32, 32), -1e9).triu(1)).softmax(-1) @ V
    with tensorblame.record(tmp_path / "b", level=level):
        future = torch.ones(32, 32, dtype=torch.bool).triu(1)
        (Q @ K.mT).masked_fill(future, -math.inf).softmax(-1) @ V
    assert tensorblame.diff(tmp_path / "a", tmp_path / "b")["verdict"] == "identical"
