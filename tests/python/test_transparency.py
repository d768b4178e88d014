"""A program does the same whether or not it is recorded. These run with no limit on threads."""

import os
import sys

import pytest
from conftest import EXECUTABLE

WATCHING = ["--watch", "* if nan"]


@pytest.fixture(autouse=True)
def all_threads(monkeypatch):
    # Two at least, so that the tests can fail on a machine with one core.
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if len(os.sched_getaffinity(0)) < 2:
        monkeypatch.setenv("OMP_NUM_THREADS", "2")


def assert_same(user, source, *arguments, flags=()):
    program = user.write(source)
    plain = user.call(sys.executable, program, *arguments)
    assert (plain.returncode, plain.stdout != "") == (0, True), plain.stderr
    recorded = user.run(program, *arguments, flags=flags)
    assert recorded.stdout == plain.stdout, recorded.stderr
    return recorded


def test_16_bit_models_compile_to_the_same_graphs(user):
    source = """
        import torch
        from torch._dynamo.utils import counters
        def layer(x):
            return torch.nn.functional.gelu(x.tanh().rsqrt()).to(torch.float32, copy=True)
        for dtype in (torch.bfloat16, torch.float16):
            for backend in ("eager", "aot_eager"):
                torch._dynamo.reset()
                x = torch.ones(2, dtype=dtype, requires_grad=True)
                y = torch.compile(layer, backend=backend, fullgraph=True)(x)
                print(y.tolist(), torch.autograd.grad(y.sum(), x), counters["stats"])
    """
    assert assert_same(user, source).returncode == 0


COMPILED_TRAINING = """
    import warnings, torch
    from torch._dynamo.utils import counters
    warnings.showwarning = lambda message, *_: print(message)
    torch.manual_seed(0)

    class Plain(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {})
        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.sub_(parameter.grad, alpha=0.1)

    class Block(torch.nn.Linear):
        def __call__(self, x):
            return super().__call__(x).tanh()

    def compiled(function, **options):
        return torch.compile(function, **{"backend": "aot_eager", **options})

    model = torch.nn.Sequential(Block(4, 4), torch.nn.Linear(4, 4))
    model[1].register_forward_hook(lambda module, args, output: output * 2)
    adam, plain = torch.optim.Adam(model.parameters()), Plain(model.parameters())
    scaler, x = torch.amp.GradScaler("cpu", init_scale=4), torch.randn(3, 4)

    def whole_step():
        scaler.scale(model(x).square().mean()).backward()
        adam.step()

    forward, adam_step = compiled(model, fullgraph=True), compiled(adam.step)
    plain_step = compiled(plain.step, backend="inductor", fullgraph=True)
    inlined_step = compiled(lambda: plain.step(), backend="inductor", fullgraph=True)
    for step in [adam_step, plain_step, inlined_step, plain.step, compiled(whole_step)] * 2:
        forward(x).square().mean().backward()
        step()
    model[1].compile(backend="eager")
    print(model(x).tolist(), [module._compiled_call_impl is None for module in model])
    print(counters["stats"], sum(counters["graph_break"].values()))
    for strict in (True, False):
        print(torch.export.export(torch.nn.Sequential(Block(4, 4)), (x,), strict=strict).graph)
    (x[0, 0] * 0 - 1).log().item()
"""


@pytest.mark.parametrize("flags", [[], WATCHING], ids=["plain", "watching"])
def test_no_graph_break_or_warning_is_added_and_compiled_steps_count(user, flags):
    assert_same(user, COMPILED_TRAINING, flags=flags)
    verdict = user.why()
    assert [(fault["op"], fault["step"]) for fault in verdict["faults"]] == [("aten::log", 10)]
    assert not any("a call into" in gap["what"] for gap in verdict["unobserved"])


def test_rules_leave_scripting_tracing_copying_and_hooks_alone(user):
    source = """
        import copy, io, torch
        torch.manual_seed(0)
        model, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()), torch.ones(2)
        model(x).sum().backward()
        torch.save(model, file := io.BytesIO())
        print(len(file.getvalue()), copy.deepcopy(model)(x), torch.fx.symbolic_trace(model).code)
        print(model[0].weight._post_accumulate_grad_hooks)
        print(torch.nn.modules.module._has_any_global_hook())
        print(torch.jit._script.script(model)(x), torch.jit._trace.trace(model, x).code)
    """
    assert_same(user, source, flags=WATCHING)


FORKS = """
    import multiprocessing, sys, numpy as np, torch
    def wrap(_=None):
        return torch.from_numpy(np.ones((2000, 1000), "f"))
    def compute(_=None):
        return (wrap() * 2).sum().item()
    def load(_):
        return wrap()[0, 0].item()
    def build():
        return torch.nn.Linear(1024, 1024)
    {"wrap": wrap, "build": build, "compute": compute}[sys.argv[1]]()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async({"compute": compute, "load": load}[sys.argv[2]], [0, 1]).get(120))
"""


@pytest.mark.parametrize("jobs", ["wrap compute", "build compute", "compute load"])
def test_a_program_that_may_fork_still_may(user, jobs):
    assert_same(user, FORKS, *jobs.split())


def test_no_thread_or_descriptor_is_added(user):
    source = """
        import os, numpy as np, torch
        def count():
            print(len(os.listdir("/proc/self/task")), sorted(os.listdir("/proc/self/fd")))
        x = torch.from_numpy(np.ones((2000, 2000), "f"))
        torch.nn.Linear(1024, 1024)
        count()
        torch.set_flush_denormal(True)  # Threads that had started before this would not flush.
        print((x * 1e-30 * 1e-10).count_nonzero().item())
        count()
    """
    assert_same(user, source)


def test_a_program_that_closes_every_descriptor_keeps_its_own_files(user):
    source = """
        import os, torch, tensorblame
        with tensorblame.record("trace") as recording:
            torch.ones(1)
            os.closerange(3, 100)
            files = [open(f"file{i}", "w") for i in range(9)]
            print(recording.why()["state"])
        for file in files:
            file.write("kept")
            file.close()
    """
    result = user.call(sys.executable, user.write(source))
    assert (result.returncode, result.stdout) == (0, "running\n"), result.stderr


@pytest.mark.parametrize("state", ["gradient", "[gradient, 1]", "{1: gradient}"])
def test_an_optimizer_may_keep_any_state(user, state):
    source = f"""
        import torch
        class Careful(torch.optim.Optimizer):
            __hash__ = None
            @torch.no_grad()
            def step(self):
                gradient = weight.grad.clone()
                self.state[weight] = {state}
                weight.sub_(gradient.nan_to_num(0, 0, 0))
        weight = torch.nn.Parameter(torch.zeros(2))
        weight.sqrt().sum().backward()
        Careful([weight], {{}}).step()
        print("finished")
    """
    assert_same(user, source)
    verdict = user.why()
    assert (verdict["faults"][0]["op"], verdict["unobserved"]) == ("SqrtBackward0", [])


def test_no_hook_lets_its_own_failure_out(user):
    source = """
        import io, torch, safetensors.torch
        from multiprocessing.reduction import ForkingPickler
        from tensorblame._torch import native
        def fail(*_):
            raise KeyError("planted")
        for name, value in list(vars(native).items()):
            if hasattr(value, "restype"):
                setattr(native, name, fail)
        model = torch.nn.Linear(2, 2)
        optimizer = torch.optim.SGD(model.parameters())
        torch.amp.GradScaler("cpu").scale(model(torch.ones(2)).sum()).backward()
        optimizer.step()
        torch.save(model.state_dict(), io.BytesIO())
        safetensors.torch.save(model.state_dict())
        ForkingPickler.dumps(torch.ones(2))
        print(torch.compile(torch.neg)(torch.ones(1)).item())
    """
    result = user.run(source, flags=WATCHING)
    assert (result.stdout, "Traceback" in result.stderr) == ("-1.0\n", False), result.stderr
    assert "not observed: a call into PyTorch (KeyError: 'planted')" in result.stderr


def test_what_a_signal_handler_raises_inside_a_hook_is_not_swallowed(user):
    source = """
        import signal, torch
        def time_out(*_):
            raise TimeoutError
        class Interrupted(torch.optim.SGD):
            @property
            def found_inf(self):  # Only the hook after the step reads it.
                if self.state:
                    signal.raise_signal(signal.SIGALRM)
        signal.signal(signal.SIGALRM, time_out)
        optimizer = Interrupted([torch.ones(1)])
        optimizer.register_step_post_hook(lambda *_: optimizer.state.update(done=True))
        try:
            optimizer.step()
        except TimeoutError:
            print("timed out")
    """
    assert user.run(source).stdout == "timed out\n"


def test_a_trace_that_vanishes_does_not_end_the_program(user):
    source = """
        import shutil, torch, tensorblame
        with tensorblame.record("trace"):
            torch.ones(1)
            shutil.rmtree("trace")
        print("finished")
    """
    result = user.call(sys.executable, user.write(source))
    assert (result.stdout, "there is no verdict" in result.stderr) == ("finished\n", True)


@pytest.mark.parametrize("closed_by", ["the shell", "the program"])
def test_a_report_never_goes_into_the_file_that_took_the_place_of_stderr(user, closed_by):
    source = f"""
        import os, torch
        if {closed_by == "the program"}:
            os.close(2)
        with open("out.txt", "w") as file:
            assert file.fileno() == 2
            os.set_inheritable(2, {closed_by == "the shell"})  # As C's fopen leaves it.
            file.write(str(torch.tensor([-1.0]).sqrt().tolist()))
    """
    user.write(source)
    redirect = " 2>&-" if closed_by == "the shell" else ""
    result = user.call(
        "sh", "-c", f"{EXECUTABLE} run -o trace {sys.executable} program.py{redirect}"
    )
    assert (result.returncode, (user.folder / "out.txt").read_text()) == (1, "[nan]")
    assert user.why("trace")["faults"][0]["op"] == "aten::sqrt"
