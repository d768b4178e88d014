"""databases.py DATABASE FORM DTYPE [PATTERN]: runs the test databases that PyTorch ships.

It prints a line for each entry, with a hash of all that a program could tell of it: results,
gradients, errors, warnings, the random state, and what the compiler made. Recording must change no
line. FORM is `eager`, `spoilt` (with NaN and Inf among the inputs), `traced` (compiled as far as
Inductor's input), `inductor`, or `cuda` (eager, on a GPU).
"""

import contextlib
import hashlib
import itertools
import logging
import random
import re
import sys
import warnings

import numpy
import torch
import torch._inductor.decomposition
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._pytree import tree_leaves

DATABASE, FORM, DTYPE = sys.argv[1], sys.argv[2], getattr(torch, sys.argv[3])
PATTERN = re.compile(sys.argv[4] if sys.argv[4:] else "")
IS_COMPILED = FORM in ("traced", "inductor")
DEVICE = "cuda" if FORM == "cuda" else "cpu"
SAMPLES = 1 if IS_COMPILED else 4 if DEVICE == "cuda" else 12

# These return memory that they have not written.
UNWRITTEN = re.compile(r"empty|resize_")
# With NaN, these index out of bounds or never converge, recorded or not.
UNSAFE_WITH_NAN = re.compile(
    r"max_unpool|grid_sampl|fractional_max|linalg\.(eig|matrix_exp)|matrix_exp"
)

seen = []


def tensors_in(value):
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]


def note(value):
    for leaf in tree_leaves(value):
        if not isinstance(leaf, torch.Tensor):
            seen.append(re.sub("0x[0-9a-f]+", "", repr(leaf)))
            continue
        dense = leaf.detach().to_dense().resolve_conj().resolve_neg()
        flat = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.reshape(-1))
        seen.append((leaf.dtype, leaf.shape, dense.stride(), leaf.requires_grad, leaf._version))
        seen.append(flat.view(torch.uint8).numpy().tobytes())


def note_graph(graph, _):
    # With any hook on optimizers, Dynamo passes a closure's loss through a graph with no ops.
    if any(node.op == "call_function" for node in graph.graph.nodes):
        seen.append(graph.code)
    return make_boxed_func(graph)


def prepared(function):
    if not IS_COMPILED:
        return function
    torch._dynamo.reset()
    decompositions = torch._inductor.decomposition.select_decomp_table()
    tracer = aot_autograd(fw_compiler=note_graph, decompositions=decompositions)
    return torch.compile(function, backend=tracer if FORM == "traced" else "inductor")


def spoil(inputs):
    floats = [x for x in tensors_in(inputs) if x.is_floating_point() and x.layout == torch.strided]
    for tensor, bad in zip(floats, itertools.cycle([torch.nan, torch.inf, -torch.inf])):
        if FORM == "spoilt" and tensor.numel() > 0:
            tensor.data[(0,) * tensor.ndim] = bad


def forward_and_backward(function, args, kwargs, parameters=()):
    spoil((args, kwargs))
    outputs = prepared(lambda *a, **k: function(*a, **k))(*args, **kwargs)
    note((outputs, args))
    ends = [x for x in tensors_in(outputs) if x.requires_grad]
    leaves = [x for x in [*tensors_in((args, kwargs)), *parameters] if x.requires_grad]
    if ends and leaves:
        note(torch.autograd.grad(ends, leaves, [x.detach() for x in ends], allow_unused=True))


def op_jobs(op):
    differentiable = op.supports_autograd and DTYPE in op.supported_backward_dtypes(DEVICE)
    for sample in itertools.islice(op.sample_inputs(DEVICE, DTYPE, differentiable), SAMPLES):
        yield forward_and_backward, op.op, (sample.input, *sample.args), sample.kwargs
    for sample in itertools.islice(op.sample_inputs(DEVICE, DTYPE), SAMPLES // 4):
        args = (sample.input, *sample.args)
        if op.supports_out:
            yield with_out, op.op, args, sample.kwargs
        if op.inplace_variant is not None:
            yield forward_and_backward, op.inplace_variant, args, sample.kwargs


def with_out(function, args, kwargs):
    out = function(*args, **kwargs)
    forward_and_backward(function, args, {**kwargs, "out": out})


def module_jobs(info):
    for training in [True] if IS_COMPILED else [True, False]:
        samples = info.module_inputs_func(
            info, DEVICE, DTYPE, requires_grad=True, training=training
        )
        for sample in itertools.islice(samples, SAMPLES):
            if sample.forward_input is not None:
                yield run_module, info.module_cls, sample, training


def run_module(module_class, sample, training):
    made, given = sample.constructor_input, sample.forward_input
    module = module_class(*made.args, **made.kwargs).to(DEVICE, DTYPE).train(training)
    forward_and_backward(module, given.args, given.kwargs, module.parameters())
    note(dict(module.state_dict()))


def optimizer_jobs(info):
    for sample in itertools.islice(info.optim_inputs_func(device=DEVICE, dtype=DTYPE), SAMPLES):
        for flags in [{}, *({name: True} for name in info.supported_impls)]:
            yield run_optimizer, info, {**sample.kwargs, **flags}


def run_optimizer(info, options):
    parameters = [torch.randn(5, 3, dtype=DTYPE, device=DEVICE).requires_grad_() for _ in range(2)]
    optimizer = info.optim_cls(parameters, **options)
    step = prepared(optimizer.step)

    def closure():
        optimizer.zero_grad()
        loss = (parameters[0] @ parameters[1].T).square().mean()
        loss.backward()
        spoil([x.grad for x in parameters])
        for x in parameters if info.only_supports_sparse_grads else []:
            x.grad = x.grad.to_sparse()
        return loss

    for _ in range(3):
        closure()
        step(closure) if info.step_requires_closure else step()
    note((parameters, optimizer.state_dict()["state"]))


@contextlib.contextmanager
def noting_errors():
    try:
        yield
    except Exception as error:
        note(f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")


def hash_of(jobs):
    """Returns it with the number of jobs that ran to their end."""
    for seed in (torch.manual_seed, random.seed, numpy.random.seed):
        seed(0)
    seen.clear()
    counters.clear()
    finished = 0
    with warnings.catch_warnings(record=True) as warned, noting_errors():
        warnings.simplefilter("always")
        for job, *arguments in jobs:
            with noting_errors():
                job(*arguments)
                finished += 1
    note(
        [str(x.message) for x in warned if x.category not in (DeprecationWarning, ResourceWarning)]
    )
    compiled = counters["stats"]["calls_captured"], sum(counters["graph_break"].values())
    note((torch.get_rng_state(), compiled))
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16], finished


logging.disable(logging.CRITICAL)
if DEVICE == "cuda":
    torch.use_deterministic_algorithms(True)  # An op with no such form raises, in both runs.
entries = {
    "ops": [(x.full_name, op_jobs(x)) for x in op_db if DTYPE in x.supported_dtypes(DEVICE)],
    "modules": [(x.name, module_jobs(x)) for x in module_db],
    "optimizers": [(x.name, optimizer_jobs(x)) for x in optim_db],
}[DATABASE]
for name, jobs in entries:
    is_unsafe = FORM == "spoilt" and UNSAFE_WITH_NAN.search(name)
    if PATTERN.search(name) and not UNWRITTEN.search(name) and not is_unsafe:
        print(name, *hash_of(jobs), flush=True)
