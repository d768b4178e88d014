import json

import ml_dtypes
import numpy as np
import pytest
from conftest import DATA

import tensorblame

CASES = json.loads((DATA / "numeric_summary_cases.json").read_text())["cases"]


def build(case):
    dtype = np.dtype(getattr(ml_dtypes, case["dtype"], case["dtype"]))

    def number(value):
        return float(value) if isinstance(value, str) else value

    flat = np.full(int(np.prod(case["shape"])), number(case["fill"]), dtype)
    for change in case["overrides"]:
        flat[change["start"] :: change["step"]][: change["count"]] = number(change["value"])
    return flat.reshape(case["shape"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_slots_are_tensorflows(case):
    values = build(case)
    for mode, expected in case["outputs"].items():
        arguments = (values, mode, case["tensor_id"])
        if isinstance(expected, dict):
            with pytest.raises(tensorblame.Error):
                tensorblame.health(*arguments, dtype=case["output_dtype"])
            continue
        if mode == "FULL_HEALTH":
            expected = case.get("ieee_full_health", expected)
        slots = tensorblame.health(*arguments, dtype=case["output_dtype"])
        np.testing.assert_array_equal(slots, [float(slot) for slot in expected], mode)


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ([np.nan], "NaN"),
        ([np.inf, -np.inf], "-Inf and +Inf"),
        ([np.nan, np.inf], "+Inf and NaN"),
        ([np.nan, np.inf, -np.inf], "-Inf, +Inf, and NaN"),
    ],
)
def test_check_numerics_names_the_kinds(values, kinds):
    finite = np.ones(3)
    assert tensorblame.check_numerics(finite, "x") is finite
    with pytest.raises(tensorblame.NumericsError) as raised:
        tensorblame.check_numerics(np.array(values), "logits")
    assert str(raised.value) == f"logits : Tensor had {kinds} values"
