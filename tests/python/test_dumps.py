"""Other debuggers' dumps, and traces of earlier formats."""

import json
import shutil

import numpy as np
import pytest
from conftest import DATA

import tensorblame

TFDBG2 = sorted((DATA / "tfdbg2").iterdir())


def assert_matches_slots(item, mode, slots):
    if mode == 2:
        assert (item.non_finite, item.nan) == (slots[1], None)
    elif mode == 3:
        assert [item.count, item.neg_inf, item.pos_inf, item.nan] == slots[1:]
    elif mode == 4:
        counts = [item.neg_inf, item.pos_inf, item.nan, item.negative, item.zero, item.positive]
        assert [item.count, *counts] == slots[4:]
    elif mode == 5:
        assert list(item.shape) == slots[4 : 4 + slots[2]]


@pytest.mark.parametrize("dump", TFDBG2, ids=lambda path: path.name)
def test_tfdbg2_reads_as_tensorflow_reads_it(dump):
    expected = json.loads((dump / "expected.json").read_text())
    source = tensorblame.open(dump)
    outputs = 0
    for execution in expected["executions"]:
        for slot in range(len(execution["output_tensor_ids"])):
            outputs += 1
            item = source[f"{execution['op_type']}#{execution['index']}:{slot}"]
            assert (item.file, item.line) == ("train.py", execution["train_py_line"])
            if slots := (execution["debug_tensor_values"] or [None] * 2)[slot]:
                assert_matches_slots(item, execution["tensor_debug_mode"], slots)
    traces = [item for item in source if "#" not in item.name]
    assert len(source) == outputs + len(traces)
    for item, trace in zip(traces, expected["graph_execution_traces"], strict=True):
        assert (item.name, item.op) == (f"{trace['op_name']}:0", trace["op_type"])
        if trace["debug_tensor_value"]:
            assert_matches_slots(item, trace["tensor_debug_mode"], trace["debug_tensor_value"])
        if dump.name == "full_tensor":
            values = [float(value) for value in trace["tensor"]["values"]]
            np.testing.assert_array_equal(item.numpy().ravel(), np.array(values, np.float32))
    assert sum(bool(item.non_finite) for item in source) == len(expected["alerts"])


@pytest.mark.parametrize("dump", TFDBG2, ids=lambda path: path.name)
def test_why_names_the_log_or_says_that_it_cannot(user, dump):
    verdict = user.why(dump)
    if dump.name in ("no_tensor", "shape"):
        assert (verdict["faults"], verdict["status"]) == ([], 2)
        return
    first = verdict["faults"][0]
    assert (first["op"], first["file"], first["line"]) == ("Log", "train.py", 12)
    assert {fault["op"] for fault in verdict["faults"]} <= {"Log", "Cast"}
    assert ("circular buffer" in str(verdict["unobserved"])) == ("ring" in dump.name)
    assert user.tensorblame("check", dump).returncode == 1


def test_the_graph_can_be_walked():
    log = tensorblame.open(DATA / "tfdbg2/full_tensor").select(op="Log", line=12)[-1]
    assert [item.producer for item in log.inputs] == ["Relu"]
    assert [item.producer for item in log.consumers] == ["Mul"]


def test_a_torn_dump_keeps_its_earlier_records(user):
    shutil.copytree(DATA / "tfdbg2/full_health", user.folder / "dump")
    (executions,) = user.folder.glob("dump/*.execution")
    executions.write_bytes(executions.read_bytes()[:-9])
    verdict = user.why("dump")
    assert verdict["faults"][0]["op"] == "Log"
    assert "torn or corrupt" in verdict["unobserved"][0]["what"]


def test_mindspore(user):
    dump = DATA / "mindspore"
    (fault,) = user.why(dump)["faults"]
    assert (fault["op"], fault["line"], fault["step"], fault["rank"]) == ("Log", 14, 2, 0)
    (log,) = tensorblame.open(dump).select("Default/Log-op0:0", step=1)
    np.testing.assert_allclose(log.numpy(), np.log([[0.5, 0.25, 0.5]] * 2), 1e-6)
    for rule, steps in [("p:0 if unchanged", [1]), ("p:0 if change_too_large", [2])]:
        assert [hit["step"] for hit in user.json("check", dump, "-w", rule)["hits"]] == steps


STATISTICS = """\
Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,Min Value,L2Norm Value
Conv2D,Conv2D-op1,0,0,10,output,0,24,float32,"(2,3)",7.5,-1,9,
Log,Log-op2,0,0,11,output,0,24,float32,"(2,3)",nan,nan,nan,
Add,Add-op3,0,0,12,output,0,4,float32,"()",,-1,1,
"""  # noqa: E501


@pytest.mark.parametrize("windows", [False, True])
def test_mindspore_statistics(user, windows):
    text = "\ufeff" + STATISTICS.upper().replace("\n", "\r\n\r\n") if windows else STATISTICS
    user.write("", "rank_3/net/0/7/statistic.csv").write_bytes(text.encode())
    first, second, third = user.json("stats", ".")["tensors"]
    assert (first["rank"], first["step"], first["shape"], first["max"]) == (3, 7, [2, 3], 7.5)
    assert (second["non_finite"], second["nan"], second["max"]) == (1, None, None)
    assert (third["shape"], third["min"], third["abs_max"]) == ([], -1, None)
    assert user.why(".")["faults"][0]["op"].lower() == "log"


def test_a_trace_of_format_1_opens_whole(user):
    trace = DATA / "traces" / "1"
    verdict = user.why(trace)
    (fault,) = verdict["faults"]
    assert (fault["op"], fault["line"], fault["step"]) == ("SqrtBackward0", 12, 3)
    assert fault["source"] == "distance = squared.sqrt()"
    assert (len(verdict["harmless"]), verdict["hits"][0]["tensor"]) == (1, "miner")
    report = user.json("stats", trace, "-n", "encoder.0.weight")
    assert [row["nan"] > 0 for row in report["tensors"]] == [False] * 4 + [True] * 2
    assert report["unobserved"] == []
