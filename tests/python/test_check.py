"""What `check` makes of a recorded run, and the patterns that it takes."""

import shutil

import numpy as np
import pytest
from conftest import DATA, Workspace

TRAINING = """
    import torch
    from torch import nn
    torch.manual_seed(0)
    model = nn.ModuleDict({name: nn.Linear(64, 64) for name in ["fast", "slow", "still", "hit"]})
    model["table"] = nn.Embedding(5000, 64)
    rates = {"fast": 1e-2, "slow": 1e-6, "still": 0, "hit": 1e-3, "table": 1e-3}
    optimizer = torch.optim.AdamW(
        [{"params": model[name].parameters(), "lr": rate} for name, rate in rates.items()],
        weight_decay=1e-3,
    )
    for step in range(6):
        x = model["table"](torch.arange(1, 100))
        optimizer.zero_grad()
        sum(model[name](x).square().mean() for name in ["fast", "slow", "still", "hit"]).backward()
        if step == 3:
            model["hit"].weight.data[1] += 50  # The trace's sample has none of this row.
        optimizer.step()
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    user = Workspace(tmp_path_factory.mktemp("training"))
    assert user.run(TRAINING).returncode == 0
    return user


@pytest.mark.xdist_group("updates")
@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("fast.weight if change_too_small", 0),
        ("fast.weight if change_too_large(0.9)", 0),
        ("fast.weight if update_ratio > 0.01", 1),
        ("fast.weight if unchanged", 0),
        ("slow.weight if change_too_small", 1),
        ("slow.weight if change_too_large", 0),
        ("slow.weight if unchanged(rtol=0, atol=0)", 0),
        ("still.weight if change_too_small", 1),
        ("still.weight if unchanged", 1),
        ("hit.weight if change_too_large", 1),
        ("table.weight if change_too_large", 0),
        # The sample sees only weight decay here, and so cannot say how far the table moves.
        ("table.weight if change_too_small", 2),
        # This limit is too near the estimate for a sample to say which is larger.
        ("fast.weight if step == 1 and update_ratio > 0.15", 2),
    ],
)
def test_the_updates_of_large_weights_are_judged_where_a_sample_can(trained, rule, status):
    report = trained.json("check", "--watch", rule)
    assert report["status"] == status
    assert any("judged by a sample" in gap for gap in report["unobserved"])


def test_steps_that_were_skipped_do_not_leave_a_rule_undecided(user):
    user.run(TRAINING, flags=["--steps", "0-1,4-5"])
    assert (
        user.tensorblame(
            "check", "--watch", "fast.* if role == weight and change_too_small"
        ).returncode
        == 0
    )


NESTED = """
    import torch
    from torch.nn import Linear, ReLU, Sequential
    model = Sequential(Sequential(Sequential(Linear(2, 2), ReLU())), Sequential(Linear(2, 2)))
    torch.nn.init.constant_(model[0][0][0].bias, -9)
    torch.nn.init.constant_(model[1][0].bias, 7e4)
    model(torch.ones(2))
"""


@pytest.mark.parametrize(
    "flags", [[], ["--watch", "/^[0-9.]+$/ if min > 6e4 and role == activation"]]
)
def test_a_hit_is_not_repeated_for_each_enclosing_module(user, flags):
    def tensors(rule, report):
        return [hit["tensor"] for hit in report["hits"] if hit["rule"].endswith(rule)]

    user.run(NESTED, flags=flags)
    report = user.json("check")
    assert tensors("all_zeros", report) == ["0.0.1"]
    assert tensors("activation", report) == (["1.0"] if flags else [])
    assert [cast["tensor"] for cast in report["casts"] if "bias" not in cast["tensor"]] == ["1.0"]
    for pattern, expected in [("0*", ["0.0.1:relu"]), ("0", ["0"]), ("/^0(.0)?$/", ["0.0"])]:
        report = user.json("check", "--watch", f"{pattern} if all_zero")
        assert (tensors("all_zero", report), report["rules"][0]["hits"]) == (expected, 1)


@pytest.mark.parametrize("rules", [[], ["--watch", "count < 0"]])
def test_check_does_not_pass_a_trace_that_why_cannot_judge(user, rules):
    shutil.copytree(DATA / "traces" / "1-values", trace := user.folder / "trace")
    assert user.tensorblame("check", "trace", *rules).returncode == 0
    journal = next(trace.glob("process-*/journal-*"))
    contents = bytearray(journal.read_bytes())
    contents[len(contents.rstrip(b"\0")) - 1] ^= 1
    journal.write_bytes(contents)
    result = user.tensorblame("check", "trace", *rules)
    assert (user.why("trace")["status"], result.returncode) == (2, 2)
    assert "too little of the run was recorded" in result.stdout


@pytest.mark.parametrize(
    ("pattern", "status"),
    [
        (r"^" + r"\.".join([r"\d{1,3}"] * 9) + "$", 1),
        (r"^([0-9]{1,3}\.){8}[[:digit:]]{1,3}$", 1),
        ("(1)+" * 40 + "|9", 1),
        (r"[{]{1,99}[]{9999}]\{9999}|9", 1),
        ("(((1{9}){9}){9}){9}", 2),
        ("1{99}{99}", 2),
        ("(" * 14 + "1" + ")+" * 14, 2),
        ("1{999}" * 9, 2),
    ],
)
def test_only_repetitions_that_nest_multiply(user, pattern, status):
    np.savez(user.folder / "a.npz", **{"1.2.3.4.5.6.7.8.9": [1.0]})
    result = user.tensorblame("check", "a.npz", "--watch", f"/{pattern}/ if max > 0")
    assert (result.returncode, "written out" in result.stderr) == (status, status == 2)
