"""Real ranks on gloo: a fault is blamed on the rank and line where it was born."""

import re
import socket
import subprocess
import sys

import duckdb
import pandas
import pytest
from conftest import DATA, EXECUTABLE, PROGRAMS, ROOT, Workspace

TRAIN = PROGRAMS / "ranks" / "train.py"
EXCHANGES = PROGRAMS / "ranks" / "exchanges.py"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
WRAPPERS = ["ddp", "hook", "fsdp", "hsdp", "tensor"]

# One worker of pytest runs them all, so that the ranks are started once.
pytestmark = pytest.mark.xdist_group("ranks")


def scenarios(kind):
    return re.findall(rf"@{kind}\ndef (\w+)", EXCHANGES.read_text())


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    user = Workspace(tmp_path_factory.mktemp("ranks"))
    result = user.call(sys.executable, EXCHANGES)
    assert result.returncode == 0, result.stderr
    return user


def only_fault(verdict):
    (fault,) = verdict["faults"]
    assert verdict["unobserved"] == []
    return fault


@pytest.mark.parametrize("scenario", scenarios("faulty"))
def test_a_value_is_followed_through(traces, scenario):
    fault = only_fault(traces.why(scenario))
    assert fault["source"].endswith("# fault")
    assert fault["rank"] == 2


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_fault_in_training_is_blamed_on_its_rank(traces, wrapper, phase):
    fault = only_fault(traces.why(f"{wrapper}-{phase}"))
    assert fault["source"].endswith(f"# fault: {phase}")
    assert (fault["rank"], fault["step"], fault["phase"]) == (2, 3, phase)
    assert (fault["ranks"], fault["spread"], fault["times"]) == ([2], [0, 1, 3], 1)


@pytest.mark.parametrize("scenario", scenarios("healthy") + [f"{x}-none" for x in WRAPPERS])
def test_healthy_runs_are_silent(traces, scenario):
    verdict = traces.why(scenario)
    assert (verdict["status"], verdict["unobserved"], verdict["died"]) == (0, [], [])


def test_the_path_shows_each_crossing(traces):
    path = only_fault(traces.why("pipeline"))["path"]
    assert [hop["rank"] for hop in path if hop["op"] == "c10d::recv_"] == [3, 0, 1]
    assert "recv on rank 1" in traces.tensorblame("why", "pipeline").stdout


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("ddp-drift", [("module.head.weight", 2, 5)]),
        ("by_hand_until_one_rank_clips", [("bias", 1, 6)]),
        ("stages_that_start_alike", []),
        ("two-models", []),
        *((f"{wrapper}-none", []) for wrapper in WRAPPERS),
    ],
)
def test_replicas_that_drift_are_found(traces, scenario, expected):
    result = traces.json("check", scenario)
    hits = [hit for hit in result["hits"] if hit["rule"] == "replica_drift"]
    assert [(hit["tensor"], hit["rank"], hit["step"]) for hit in hits] == expected
    assert result["status"] == bool(expected)


def test_sharded_parameters_keep_their_names(traces):
    rows = traces.json("stats", "fsdp-none", "-n", "first.weight*", "--step", "2")["tensors"]
    assert [(row["name"], row["rank"], row["shape"]) for row in rows] == [
        (name, rank, [4, 8]) for rank in range(4) for name in ("first.weight", "first.weight.grad")
    ]


def test_parquet_holds_what_stats_prints(traces):
    traces.tensorblame("export", "ddp-forward", "--to", "parquet", "-o", "whole")
    rows = traces.json("stats", "ddp-forward")["tensors"]
    table = pandas.read_parquet(traces.folder / "whole").astype(object)
    stored = table.where(table.notna(), None).to_dict("records")
    assert stored == [row | {"shape": str(row["shape"])} for row in rows]
    again = traces.tensorblame("export", "ddp-none", "--to", "parquet", "-o", "whole", "--force")
    assert again.returncode == 0


def test_the_documented_queries_answer(traces, monkeypatch):
    traces.tensorblame("export", "ddp-forward", "--to", "parquet", "-o", "summaries")
    monkeypatch.chdir(traces.folder)
    page = (ROOT / "docs" / "distributed.md").read_text()
    create, *queries = re.findall(r"^```sql\n(.*?)^```", page, re.S | re.M)[0].split(";")[:-1]
    database = duckdb.connect()
    database.execute(create)
    first_nan, losses, gradients = (database.execute(query).fetchall() for query in queries)
    assert first_nan[0][:3] == (2, 3, "module:log")
    assert [step for step, *_ in losses] == list(range(6))
    assert gradients[0][0].endswith(".grad")


def test_a_restart_loses_nothing(user):
    # The store of a static rendezvous outlives its workers, and would hand out their old addresses.
    options = ["--standalone", "--nproc-per-node=4", "--max-restarts=1"]
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    result = user.tensorblame("run", "--", *TORCHRUN, *options, TRAIN, "ddp", "kill", env=env)
    assert result.returncode == 0, result.stderr
    assert "after the restart" in result.stderr
    verdict = user.why()
    assert verdict["state"] == "complete"
    assert {"rank": 2, "step": 4}.items() <= {x["rank"]: x for x in verdict["died"]}[2].items()
    rows = user.json("stats", "-n", "loss", "--rank", "2")["tensors"]
    assert [(row["attempt"], row["step"]) for row in rows] == [
        *((0, step) for step in range(4)),
        *((1, step) for step in range(6)),
    ]


def run_two_nodes(user, folders, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [*TORCHRUN, "--nnodes=2", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    program = [f"--master-port={port}", TRAIN, *arguments]
    nodes = [
        subprocess.Popen(
            [EXECUTABLE, "run", "-o", folder, "--", *launch, f"--node-rank={node}", *program],
            cwd=user.folder,
            stderr=subprocess.PIPE,
            text=True,
        )
        for node, folder in enumerate(folders)
    ]
    messages = [node.communicate(timeout=600)[1] for node in nodes]
    assert [node.returncode for node in nodes] == [1, 1], messages
    return messages


def test_two_nodes_share_a_folder(user):
    messages = run_two_nodes(user, ["trace", "trace"], "fsdp", "forward")
    assert "born in log" in messages[0]
    assert "log of a negative number" in messages[1]
    assert only_fault(user.why("trace"))["rank"] == 2
    assert user.tensorblame("run", "-o", "trace", "--", "torchrun").returncode == 2


def test_the_folders_of_two_nodes_are_given_together(user):
    run_two_nodes(user, ["nodes/0", "nodes/1"], "ddp", "backward")
    assert "not in this trace" in user.why("nodes/0")["faults"][0]["cause"]
    fault = only_fault(user.why("nodes/0", "nodes/1"))
    assert (fault["rank"], fault["spread"]) == (2, [0, 1, 3])
    assert user.why("nodes") == user.why("nodes/1", "nodes/0", "nodes/1")


def test_a_stored_trace_of_ranks_opens(user):
    fault = only_fault(user.why(DATA / "traces" / "1-ranks"))
    assert (fault["op"], fault["rank"], fault["spread"]) == ("aten::sqrt", 2, [1])
    assert user.tensorblame("why", DATA / "traces" / "1-ranks", "--repro", "r.py").returncode == 1
