import json

from conftest import PROGRAMS
from environments import python_with


def test_why_on_a_dump_from_the_newest_mindspore(user):
    settings = {
        "common_dump_settings": {
            "dump_mode": 0,
            "path": str(user.folder / "dump"),
            "net_name": "Net",
            "iteration": "all",
            "saved_data": "tensor",
            "input_output": 0,
            "kernels": [],
            "support_device": list(range(8)),
            "op_debug_mode": 0,
        },
        "e2e_dump_settings": {"enable": True, "trans_flag": True},
    }
    environment = {"MINDSPORE_DUMP_CONFIG": str(user.write(json.dumps(settings), "dump.json"))}
    python = python_with("mindspore", "mindspore")
    user.call(python, PROGRAMS / "dumps/mindspore_entropy.py", env=environment, check=True)
    (fault,) = user.why("dump")["faults"]
    assert (fault["op"], fault["line"], fault["step"]) == ("Log", 14, 2)
