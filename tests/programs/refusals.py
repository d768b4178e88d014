"""Finds each op in PyTorch's database that refuses a NaN, and prints whether that is blamed."""

import contextlib
import itertools
import re
import tempfile
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import tensorblame

# With NaN, these index out of bounds or never converge, recorded or not.
UNSAFE = re.compile(r"max_unpool|grid_sampl|fractional_max|matrix_exp|eigvals$")


def call(op, sample, factor):
    op.op(sample.input * torch.tensor(factor).sqrt(), *sample.args, **sample.kwargs)


def raises(*arguments):
    try:
        call(*arguments)
    except Exception:
        return True
    return False


warnings.simplefilter("ignore")
for op in op_db:
    if torch.float32 not in op.supported_dtypes("cpu") or UNSAFE.search(op.name):
        continue
    for sample in itertools.islice(op.sample_inputs("cpu", torch.float32), 12):
        if raises(op, sample, 1.0) or not raises(op, sample, -1.0):
            continue
        with tempfile.TemporaryDirectory() as trace:
            with contextlib.suppress(Exception), tensorblame.record(trace):
                call(op, sample, -1.0)
            born_in = [fault["op"] for fault in tensorblame.why(trace)["faults"]]
        print("blamed" if born_in == ["aten::sqrt"] else "missed", op.full_name)
        break
