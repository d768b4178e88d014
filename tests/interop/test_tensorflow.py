import json
import socket
import subprocess
import time
import urllib.request

import pytest
from conftest import DATA, PROGRAMS
from environments import python_with

import tensorblame

READ_DUMP = """
import json, sys
from tensorflow.python.debug.lib import debug_events_monitors, debug_events_reader

with debug_events_reader.DebugDataReader(sys.argv[1]) as reader:
    monitor = debug_events_monitors.InfNanMonitor(reader)
    reader.update()
    alerts = monitor.alerts()
    first = reader.read_execution(reader.executions(digest=True)[alerts[0].execution_index])
    file, line, _ = reader.read_execution_stack_trace(first)[1][-1]
    print(json.dumps({"alerts": len(alerts), "file": file.rpartition("/")[2], "line": line}))
"""


@pytest.fixture(scope="module")
def python():
    return python_with("tensorflow", "tensorflow-cpu", "tensorboard")


@pytest.fixture
def exported(user):
    """The number of bad tensors in a trace that was exported to `dump`."""
    user.run("import torch\nx = torch.tensor([1.0, 0.0])\ny = x.log()\n(x * y).sum().item()")
    assert user.tensorblame("export", "--to", "tfdbg2", "-o", "dump").returncode == 0
    bad = sum(bool(row["non_finite"]) for row in user.json("stats")["tensors"])
    assert bad >= 3
    return bad


@pytest.mark.parametrize("mode", ["CURT_HEALTH", "CONCISE_HEALTH", "FULL_HEALTH", "FULL_TENSOR"])
def test_why_on_a_dump_from_the_newest_tensorflow(user, python, mode):
    user.call(python, PROGRAMS / "dumps/tensorflow_entropy.py", "dump", mode, -1, check=True)
    fault = user.why("dump")["faults"][0]
    assert (fault["op"], fault["line"]) == ("Log", 12)
    assert len(tensorblame.open(user.folder / "dump")) == len(
        tensorblame.open(DATA / "tfdbg2" / mode.lower())
    )


def test_tensorflow_reads_an_export(user, python, exported):
    result = user.call(python, "-c", READ_DUMP, "dump")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {"alerts": exported, "file": "program.py", "line": 3}


def test_tensorboard_shows_the_alerts_of_an_export(user, python, exported):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--logdir=dump", "--host=127.0.0.1", f"--port={port}", "--load_fast=false"]
    server = subprocess.Popen([python, "-m", "tensorboard.main", *options], cwd=user.folder)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    address = f"http://127.0.0.1:{port}/data/plugin/debugger-v2/alerts?run=__default_debugger_run__"
    answer = {}
    try:
        deadline = time.monotonic() + 120
        while answer.get("num_alerts") != exported and time.monotonic() < deadline:
            time.sleep(1)
            try:
                answer = json.load(direct.open(address))
            except OSError:
                assert server.poll() is None
    finally:
        server.kill()
        server.wait()
    assert answer["alerts_breakdown"] == {"InfNanAlert": exported}
