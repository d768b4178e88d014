"""Each scenario on 4 forked ranks, into a trace of its own. A fault is born on rank 2."""

import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import train
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard

import tensorblame

FAULTY, HEALTHY = {}, {}


def faulty(scenario):
    return FAULTY.setdefault(scenario.__name__, scenario)


def healthy(scenario):
    return HEALTHY.setdefault(scenario.__name__, scenario)


def values(rank, at=5):

    x = torch.ones(8)
    x[at] = -1 if rank == 2 else 1
    return x.sqrt()  # fault


def read_on(reader, rank, tensor):
    if rank == reader:
        (tensor * 2).tolist()


@faulty
def all_reduce(rank):
    dist.all_reduce(x := values(rank))
    read_on(0, rank, x)


@faulty
def reduce(rank):
    dist.reduce(x := values(rank), 1)
    read_on(1, rank, x)


@faulty
def broadcast(rank):
    dist.broadcast(x := values(rank) if rank == 2 else torch.empty(8), 2)
    read_on(0, rank, x)


@faulty
def all_gather_beside_a_harmless_nan(rank):
    x = torch.zeros(8).div(0) if rank == 1 else values(rank)
    dist.all_gather(parts := [torch.empty(8) for _ in range(4)], x)
    read_on(0, rank, parts[2])


@faulty
def all_gather_into_tensor_beside_a_harmless_nan(rank):
    x = torch.zeros(8).div(0) if rank == 1 else values(rank)
    dist.all_gather_into_tensor(whole := torch.empty(32), x)
    read_on(0, rank, whole[16:])


@faulty
def reduce_scatter_tensor_beside_a_harmless_nan(rank):
    x = values(rank, at=7)
    if rank == 1:
        x[:2] = torch.zeros(2).div(0)
    dist.reduce_scatter_tensor(part := torch.empty(2), x)
    read_on(3, rank, part)


@faulty
def reduce_scatter(rank):
    dist.reduce_scatter(part := torch.empty(2), list(values(rank, at=0).chunk(4)))
    read_on(0, rank, part)


@faulty
def all_to_all_unevenly(rank):
    sizes = [1, 1, 1, 5]
    dist.all_to_all_single(
        x := torch.empty(4 * sizes[rank]), values(rank), [sizes[rank]] * 4, sizes
    )
    read_on(3, rank, x)


@faulty
def gather_then_scatter(rank):
    parts = [torch.empty(8) for _ in range(4)] if rank == 0 else None
    dist.gather(values(rank), parts, 0)
    dist.scatter(x := torch.empty(8), parts and parts[::-1], 0)
    read_on(1, rank, x)


@faulty
def pipeline(rank):
    x = values(rank)
    if rank != 2:
        dist.recv(x, (rank - 1) % 4)
    if rank != 1:
        dist.send(x + 1, (rank + 1) % 4)
    read_on(1, rank, x)


@faulty
def from_any_source(rank):
    if rank == 2:
        dist.send(torch.ones(8).index_fill(0, torch.tensor(5), torch.nan), 0)
        dist.isend(values(rank), 0).wait()
    if rank == 0:
        dist.recv(x := torch.empty(8))
        dist.irecv(x, 2).wait()
        read_on(0, rank, x)


@faulty
def after_a_placeholder_on_the_same_line(rank):
    for x in torch.full((8,), torch.nan), values(rank):
        dist.broadcast(x, 2)
        if rank == 0:
            x.tolist()


@faulty
def as_bytes(rank):
    dist.broadcast((x := values(rank)).view(torch.uint8), 2)
    read_on(0, rank, x)


@faulty
def as_an_object(rank):
    dist.all_gather_object(parts := [None] * 4, values(rank))
    read_on(0, rank, parts[2])


@faulty
def sparse(rank):
    dist.all_reduce(x := values(rank).to_sparse())
    read_on(0, rank, x.to_dense())


@faulty
def in_a_subgroup(rank):
    groups = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    dist.all_reduce(
        x := torch.zeros(8).div(0) if rank == 0 else values(rank), group=groups[rank // 2]
    )
    read_on(3, rank, x)


@faulty
def asynchronous_slices(rank):
    x = torch.cat([torch.ones(8), values(rank)])
    first = dist.all_reduce(x[:8], async_op=True)
    if rank == 2:  # The others read the first half while the second is still to come.
        first.wait()
        dist.recv(torch.empty(1), 0)
    second = dist.all_reduce(x[8:], async_op=True)
    first.wait()
    read_on(0, rank, x[:8])
    if rank == 0:
        dist.send(torch.ones(1), 2)
    second.wait()
    read_on(0, rank, x[8:])


@faulty
def functional_collectives(rank):
    x = functional.all_gather_tensor(values(rank), 0, dist.group.WORLD) + 0
    read_on(0, rank, x)


@faulty
def dtensor(rank):
    mesh = init_device_mesh("cpu", (4,))
    x = DTensor.from_local(values(rank, at=0), mesh, [Partial()]).redistribute(mesh, [Shard(0)])
    read_on(1, rank, (x * 3).full_tensor())


@faulty
def accident_that_looks_like_a_mask(rank):
    x = (torch.arange(8.0) + (rank != 2)).log()  # fault
    dist.broadcast(x, 2)
    read_on(0, rank, x * torch.zeros(8))


@faulty
def overflow_in_the_sum(rank):
    dist.all_reduce(x := torch.full((4,), 3e4, dtype=torch.float16))  # fault
    read_on(2, rank, x)


@faulty
def mask_from_elsewhere_mishandled(rank):
    dist.broadcast(x := torch.full((4,), -torch.inf) if rank == 0 else torch.empty(4), 0)
    if rank == 2:
        x.softmax(0).tolist()  # fault


@healthy
def masks_and_sentinels(rank):
    for _ in range(1100):
        mask = torch.full((4, 4), -torch.inf).triu(1) if rank == 0 else torch.empty(4, 4)
        dist.broadcast(mask, 0)
        (torch.ones(4, 4) + mask).softmax(1).tolist()
    mask.tolist()
    dist.all_reduce(mask, dist.ReduceOp.MAX)
    (mask + 1).tolist()
    dist.all_reduce(best := torch.full((2,), torch.inf), dist.ReduceOp.MIN)
    (best * 2).tolist()
    dist.all_gather_into_tensor(padded := torch.empty(8), torch.full((2,), torch.nan))
    padded.tolist()


@healthy
def loss_scaler(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
    for _ in range(20):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(torch.randn(2, 4) * (10 if rank == 2 else 0.01)).float().square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        dist.all_reduce(norm := torch.nn.utils.clip_grad_norm_(model.parameters(), 1))
        (norm / 4).item()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**20


@healthy
def by_hand_until_one_rank_clips(rank):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(8):
        model(torch.randn(2, 4) + rank).sum().backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
        if (rank, step) == (1, 5):
            model.bias.grad.clamp_(-1, 1)
        optimizer.step()


@healthy
def stages_that_start_alike(rank):
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(6):
        dist.all_reduce(x := torch.randn(2, 4))
        model(x + rank).sum().backward()
        optimizer.step()


for wrapper in ("ddp", "hook", "fsdp", "hsdp", "tensor"):
    for fault in ("none", "forward", "backward"):
        (HEALTHY if fault == "none" else FAULTY)[f"{wrapper}-{fault}"] = (
            lambda _, wrapper=wrapper, fault=fault: train.train(wrapper, fault)
        )
HEALTHY["two-models"] = lambda rank: [train.train("ddp", None, seed) for seed in (0, rank)]
HEALTHY["ddp-drift"] = lambda _: train.train("ddp", "drift")


def run_rank(rank, names):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", Path("store").absolute().as_uri(), rank=rank, world_size=4)
    for name in names:
        with tensorblame.record(name, append=True):
            (FAULTY | HEALTHY)[name](rank)
        dist.barrier()


if __name__ == "__main__":
    import torch._dynamo  # Once, where each rank's optimizer would.

    names = sys.argv[1:] or [*FAULTY, *HEALTHY]
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=run_rank, args=(rank, names)) for rank in range(4)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
