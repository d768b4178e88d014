"""The Ray extra gives what the command line does."""

import sys

import numpy as np
from conftest import PROGRAMS, strict_json
from safetensors.numpy import save_file

SPREAD = """
    import json, sys, ray, tensorblame.ray
    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    rule, *sources = sys.argv[1:]
    results = [
        [tensorblame.ray.stats(x, parts=n), tensorblame.ray.check(x, parts=n),
         tensorblame.ray.check(x, rule, parts=n)]
        for x in sources for n in (None, 3, 99)
    ]
    print(json.dumps(results))
"""


def test_results_equal_the_local_ones(user):
    (user.folder / "model").mkdir()
    random = np.random.default_rng(0)
    for shard in range(1, 4):
        tensors = {f"{shard}.{i}.weight": random.normal(0, 10**i, (64, 9 * i)) for i in range(7)}
        tensors[f"{shard}.bias"] = np.array([1, np.nan if shard == 2 else 0])
        save_file(tensors, user.folder / f"model/model-{shard:05}-of-00003.safetensors")
    traces = ["ddp-drift", "fsdp-backward"]
    user.call(sys.executable, PROGRAMS / "ranks" / "exchanges.py", *traces)
    rule, sources = "*weight if abs_max > 0.3", ["model", *traces]

    env = {"RAY_USAGE_STATS_ENABLED": "0"}
    result = user.call(sys.executable, user.write(SPREAD), rule, *sources, env=env)
    assert result.returncode == 0, result.stderr
    local = [
        [user.json("stats", x), user.json("check", x), user.json("check", x, "-w", rule)]
        for x in sources
    ]
    assert all(check["status"] == watched["status"] == 1 for _, check, watched in local)
    assert strict_json(result.stdout.splitlines()[-1]) == [x for x in local for _ in range(3)]
