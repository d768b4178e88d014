"""A program that dies because an op refused a NaN has a fault, wherever the error is raised."""

import pytest
import torch
from torch.nn import functional

import tensorblame

FAILURES = (RuntimeError, IndexError, ValueError)
SOURCES = {
    "aten::sqrt": lambda: (torch.eye(3) - 0.5).sqrt(),
    "aten::lift_fresh": lambda: torch.tensor([[1, torch.nan, 0]] * 3),
    "aten::full": lambda: torch.full((3, 3), torch.nan),
}
TABLE = torch.ones(3, 3)
REFUSALS = {
    "cholesky": lambda x: torch.linalg.cholesky(x + x.T),
    "cholesky_ex": lambda x: torch.linalg.cholesky_ex(x + x.T, check_errors=True),
    "normal": lambda x: torch.distributions.MultivariateNormal(x[0], x + x.T, validate_args=False),
    "histogramdd": lambda x: torch.histogramdd(x, [2, 2, 2]),
    "index": lambda x: TABLE[x.long()],
    "int32 index": lambda x: TABLE.index_select(0, x[0].int()),
    "shuffled index": lambda x: TABLE[x.long()[torch.tensor([2, 0, 1])].flatten()],
    "index from NumPy": lambda x: TABLE[torch.from_numpy(x.long().numpy().copy())],
    "assignment": lambda x: TABLE.clone().index_put_((x[0].long(),), torch.ones(3)),
    "embedding": lambda x: functional.embedding(x.long(), TABLE),
    "gather": lambda x: TABLE.gather(1, x.floor().long()),
    "labels": lambda x: functional.cross_entropy(TABLE, x[0].long()),
    "one_hot": lambda x: functional.one_hot(x.long(), 3),
    "bincount": lambda x: x[0].long().bincount(),
    "bucket": lambda x: TABLE[torch.bucketize(x, torch.tensor([0.0, 1.0, 2.0]))],
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def faults_of_failing(program):
    with pytest.raises(FAILURES), tensorblame.record() as recording:
        program()
    return [fault["op"] for fault in recording.why()["faults"]]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("refusal", REFUSALS)
def test_the_birth_is_blamed(source, refusal):
    assert faults_of_failing(lambda: REFUSALS[refusal](SOURCES[source]())) == [source]


@pytest.mark.parametrize("source", ["aten::sqrt", "aten::lift_fresh"])
@pytest.mark.parametrize("check", [lambda x: TABLE.cov(aweights=x), TABLE.quantile])
def test_so_is_one_that_fails_a_check_of_its_range(source, check):
    assert faults_of_failing(lambda: check(SOURCES[source]()[0])) == [source]


def test_an_infinite_index_is_blamed_too():
    assert faults_of_failing(lambda: TABLE[torch.tensor([100.0]).exp().long()]) == ["aten::exp"]


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x @ torch.ones(2, 2),
        lambda x: torch.cat([x.long(), torch.ones(2, 2, dtype=torch.long)]),
        lambda x: (x.long(), TABLE[torch.tensor([7])]),
        lambda x: TABLE[x.nan_to_num(7).long()],
        lambda x: (torch.linalg.cholesky_ex(x), torch.linalg.cholesky(-torch.eye(3))),
    ],
)
def test_an_error_with_another_cause_is_not_put_down_to_a_nan(program):
    assert faults_of_failing(lambda: program(SOURCES["aten::sqrt"]())) == []


def test_a_factorisation_that_is_allowed_to_fail_is_no_fault():
    with tensorblame.record() as recording:
        factor, status = torch.linalg.cholesky_ex(SOURCES["aten::sqrt"]())
        (factor if status.item() == 0 else torch.eye(3)).tolist()
    assert recording.why()["status"] == 0


@pytest.mark.parametrize(
    "pole",
    [
        lambda: torch.special.entr(torch.tensor([-1.0])),
        lambda: torch.special.bessel_y0(torch.zeros(1)),
        lambda: torch.special.modified_bessel_k1(torch.zeros(1)),
        lambda: torch.special.zeta(torch.ones(1), torch.ones(1)),
        lambda: torch.mvlgamma(torch.zeros(1), 1),
    ],
)
def test_a_pole_is_not_called_an_overflow(pole):
    with tensorblame.record() as recording:
        pole().tolist()
    assert [fault["kind"] for fault in recording.why()["faults"]] == ["pole"]
