"""Runs PyTorch on ccl-rs, in two processes that share GPU 0.

    python3 ddp.py ccl
    LD_PRELOAD=PREFIX/lib/ccl/nccl/libnccl.so.2 python3 ddp.py nccl

After a check has failed, hung or crashed, new processes go on with the next. With no GPU,
tests/python/test_cuda.py runs the same checks on a simulated one.
"""

import copy
import ctypes
import faulthandler
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
import unittest
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import multiprocessing, nn
from torch.distributed import ReduceOp
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
GPU = torch.device("cuda", 0)
CALL_TIMEOUT, CHECK_TIMEOUT = timedelta(seconds=15), 30

raises = unittest.TestCase().assertRaisesRegex


def values(rank: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Small integers, so that every sum is exact."""
    return (torch.arange(100_000, device=GPU) % 31 + rank).to(dtype)


def same(found: Any, expected: Any) -> None:
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def let_rank_1_lag(rank: int) -> None:
    """Rank 0's next call then takes long, which shows whatever fails to wait for it."""
    torch.cuda.synchronize()
    time.sleep(0.1 * rank)


def check_library(_rank: int) -> None:
    """Every NCCL function that PyTorch imports must come from ccl-rs."""
    process = ctypes.CDLL(None)
    process.ncclGetErrorString.restype = ctypes.c_char_p
    invalid_usage = 5
    assert b"ccl-rs" in process.ncclGetErrorString(invalid_usage), "not preloaded"

    ours = ctypes.CDLL("libnccl.so.2")
    assert not hasattr(ours, "pncclAllReduce"), "this is NVIDIA's library"
    importer = Path(torch.__file__).parent / "lib" / "libtorch_cuda.so"
    symbols = subprocess.check_output(["nm", "-Du", importer], text=True)
    imported = re.findall(r" (p?nccl\w+)", symbols)
    missing = [name for name in imported if not hasattr(ours, name)]
    assert imported and not missing, missing


def check_collectives(rank: int) -> None:
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.complex64):
        dist.all_reduce(data := values(rank, dtype))
        same(data, values(0, dtype) + values(1, dtype))

    dist.broadcast(data := values(rank), src=1)
    same(data, values(1))

    dist.reduce(data := values(rank), dst=0)
    if rank == 0:
        same(data, values(0) + values(1))

    both = torch.cat([values(0), values(1)])
    dist.all_gather_into_tensor(gathered := torch.zeros_like(both), values(rank))
    same(gathered, both)

    dist.reduce_scatter_tensor(data, both + rank, op=ReduceOp.AVG)
    same(data, values(rank) + 0.5)

    dist.all_to_all_single(gathered, both + 10 * rank)
    same(gathered, torch.cat([values(rank), values(rank) + 10]))

    # With a device bound to the world, "nccl" makes this group with ncclCommSplit.
    dist.all_reduce(data := values(rank), op=ReduceOp.MAX, group=dist.new_group([0, 1]))
    same(data, values(1))

    dist.all_gather_object(objects := [None, None], rank)
    same(objects, [0, 1])
    dist.barrier()


def check_operations(rank: int) -> None:
    for op, expected in [
        (ReduceOp.MIN, values(0)),
        (ReduceOp.PRODUCT, values(0) * values(1)),
        (dist._make_nccl_premul_sum(0.5 + rank), values(0) * 0.5 + values(1) * 1.5),
    ]:
        dist.all_reduce(data := values(rank), op)
        same(data, expected)
    dist.all_reduce(flags := values(rank) == 1)
    same(flags, values(0) <= 1)


def check_asynchronous_calls(rank: int) -> None:
    total, data, gathered = values(0) + values(1), values(rank), values(0).repeat(2)
    let_rank_1_lag(rank)
    work = dist.all_reduce(data, async_op=True)
    work.wait()
    same(data, total)
    assert work.is_completed()

    # The call must wait for what makes its input.
    torch.cuda._sleep(50_000_000)
    dist.all_reduce(data := values(rank) * 2, async_op=True).wait()
    same(data, total * 2)

    # The memory of an input that is dropped must not be used again too soon.
    let_rank_1_lag(rank)
    works = [dist.all_reduce(data, async_op=True)]
    works.append(dist.all_gather_into_tensor(gathered, values(rank), async_op=True))
    others = [torch.full_like(data, -1) for _ in range(8)]
    for work in works:
        work.wait()
    same([gathered, others[-1].sum().item()], [torch.cat([values(0), values(1)]), -100_000.0])


def check_futures(rank: int) -> None:
    def again(future: Any) -> Any:
        return dist.all_reduce(future.value()[0] + 1, async_op=True).get_future().wait()[0]

    total, data = values(0) + values(1), values(rank)
    let_rank_1_lag(rank)
    same(dist.all_reduce(data, async_op=True).get_future().wait()[0], total)
    let_rank_1_lag(rank)
    same(dist.all_reduce(data, async_op=True).get_future().then(again).wait(), total * 4 + 2)


def check_lists(rank: int) -> None:
    own, each = values(rank), [values(0), values(1)]
    for is_async in (False, True):

        def run(call: Callable[..., Any], *arguments: Any, is_async: bool = is_async) -> None:
            if work := call(*arguments, async_op=is_async):
                work.wait()

        run(dist.all_gather, found := [torch.zeros_like(it) for it in each], own)
        same(found, each)
        run(dist.reduce_scatter, data := torch.zeros_like(own), each)
        same(data, own * 2)
        run(dist.all_to_all, found, [own, own + 10])
        same(found, [it + 10 * rank for it in each])
        run(dist.gather, own, found if rank == 1 else None, 1)
        same(found, each)
        run(dist.scatter, data, each if rank == 0 else None, 0)
        same(data, own)
        run(dist.all_gather, uneven := [own.new_zeros(3), own.new_zeros(5)], own[: 3 + 2 * rank])
        same(uneven, [each[0][:3], each[1][:5]])

    with dist._coalescing_manager():
        for data in (pair := [values(rank), values(rank)[:7]]):
            dist.all_reduce(data)
    same(pair, [each[0] + each[1], (each[0] + each[1])[:7]])


def check_strides_and_float8(rank: int) -> None:
    data, expected = values(rank), values(rank)
    expected[::2] = (values(0) + values(1))[::2]
    let_rank_1_lag(rank)
    dist.all_reduce(data[::2], async_op=True).wait()
    same(data, expected)

    columns = torch.zeros(100, 1000, RANKS, device=GPU)
    dist.all_gather(list(columns.unbind(2)), values(rank).view(1000, 100).t())
    same(columns, torch.stack([values(it).view(1000, 100).t() for it in range(RANKS)], 2))

    dist.all_reduce(data := (values(rank) % 4).to(torch.float8_e4m3fn))
    same(data.float(), values(0) % 4 + values(1) % 4)


def check_messages(rank: int) -> None:
    peer, data = 1 - rank, torch.zeros_like(values(0))
    send = dist.P2POp(dist.isend, values(rank), peer)
    for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, data, peer)]):
        work.wait()
    same(data, values(peer))
    if rank == 0:
        dist.send(values(5), 1)
    else:
        dist.recv(data, 0)
        same(data, values(5))


def check_tags_and_any_source(rank: int) -> None:
    if rank == 0:
        for work in [dist.isend(values(tag)[::2], 1, tag=tag) for tag in (1, 2)]:
            work.wait()
        return
    data = values(0)
    assert dist.recv(data[::2], tag=2) == 0
    same([data[::2], data[1::2]], [values(2)[::2], values(0)[1::2]])
    same(dist.irecv(data[::2], 0, tag=1).get_future().wait()[0], values(1)[::2])


def check_functional_collectives(rank: int) -> None:
    from torch.distributed import _functional_collectives as functional

    let_rank_1_lag(rank)
    total = functional.all_reduce(values(rank), "sum", dist.group.WORLD)
    same(functional.all_gather_tensor(total + 1, 0, dist.group.WORLD) + 0, (values(1) * 2).repeat(2))


def new_model() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 4)).to(GPU)


def train(model: nn.Module, inputs: torch.Tensor) -> list[torch.Tensor]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in inputs:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch[:, :4].sin()).backward()
        optimizer.step()
    return [getattr(it, "full_tensor", it.detach)() for it in model.parameters()]


def compare_training(rank: int, wrap: Callable[[nn.Module], nn.Module], tolerance: float = 1e-5) -> None:
    """Each rank trains on half of every batch, and must match training on all of it."""
    alone, inputs = new_model(), torch.randn(6, 64, 32, device=GPU)
    found = train(wrap(copy.deepcopy(alone)), inputs[:, rank::RANKS])
    torch.testing.assert_close(found, train(alone, inputs), rtol=1e-4, atol=tolerance)


def in_buckets(model: nn.Module, **options: Any) -> DistributedDataParallel:
    return DistributedDataParallel(model, bucket_cap_mb=0.001, **options)


def check_ddp(rank: int) -> None:
    compare_training(rank, in_buckets)
    compare_training(rank, lambda model: in_buckets(model, find_unused_parameters=True))


def check_ddp_with_a_python_hook(rank: int) -> None:
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    def wrap(model: nn.Module) -> nn.Module:
        (wrapped := in_buckets(model)).register_comm_hook(None, fp16_compress_hook)
        return wrapped

    compare_training(rank, wrap, tolerance=2e-3)


def check_ddp_with_a_built_in_hook(rank: int) -> None:
    def wrap(model: nn.Module) -> nn.Module:
        (wrapped := in_buckets(model))._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
        return wrapped

    compare_training(rank, wrap, tolerance=2e-3)


def check_fsdp2(rank: int) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def shard(model: Any) -> Any:
        mesh = init_device_mesh(GPU.type, (RANKS,))
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    compare_training(rank, shard)


def check_a_graph(rank: int) -> None:
    dist.all_reduce(data := values(rank))
    graph = torch.cuda.CUDAGraph()
    # The watchdog of "nccl" looks at events meanwhile.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(data)
        dist.all_reduce(data, async_op=True).wait()
    for turn in range(3):
        data.copy_(values(rank + turn))
        graph.replay()
        same(data, (values(turn) + values(turn + 1)) * 2)


def check_errors(rank: int) -> None:
    group, data = dist.new_group(), values(rank)
    raises(ValueError, "only in host memory", dist.all_reduce, data.long(), ReduceOp.BXOR, group)
    dist.all_reduce(data[: 1 + rank], group=group)
    raises(dist.DistBackendError, "differ", dist.barrier, group)
    raises(dist.DistBackendError, "differ", dist.all_reduce, data, group=group)
    dist.destroy_process_group(group)


def check_host_tensors(rank: int) -> None:
    work = dist.all_reduce(on_gpu := values(rank), async_op=True)
    dist.all_reduce(on_host := torch.ones(3, device="cpu"))
    raises(ValueError, "another is", dist.all_gather_into_tensor, torch.ones(2, device="cpu"), on_gpu[:1])
    work.wait()
    same([on_gpu, on_host], [values(0) + values(1), torch.full((3,), 2.0)])


def check_destroying(rank: int) -> None:
    dist.all_reduce(data := values(rank))
    dist.destroy_process_group()
    same(data, values(0) + values(1))


def exit_with_a_call_under_way(rank: int) -> None:
    dist.all_reduce(data := values(rank))
    let_rank_1_lag(rank)
    dist.all_reduce(data)
    if rank == 1:
        same(data, (values(0) + values(1)) * 2)


COMMON = [
    check_collectives,
    check_operations,
    check_asynchronous_calls,
    check_futures,
    check_lists,
    check_messages,
    check_functional_collectives,
    check_ddp,
    check_ddp_with_a_python_hook,
    check_ddp_with_a_built_in_hook,
    check_fsdp2,
    check_a_graph,
]
ONLY_CCL = [check_strides_and_float8, check_tags_and_any_source, check_host_tensors, check_errors]
CHECKS: dict[str, list[Callable[[int], None]]] = {
    "nccl": [check_library, *COMMON, check_destroying],
    "ccl": [*COMMON, *ONLY_CCL, check_destroying],
}


def join(rank: int, backend: str, path: str, device: torch.device | None) -> None:
    store = dist.FileStore(path, RANKS)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=RANKS, timeout=CALL_TIMEOUT, device_id=device
    )


def play_rank(rank: int, backend: str, folder: str, passed: Any, together: Any) -> None:
    """Runs the checks after those that have `passed`, and counts on."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(CHECK_TIMEOUT, exit=True)
    try:
        torch.cuda.set_device(GPU)
        first = passed.value
        join(rank, backend, f"{folder}/{first}", GPU if backend == "nccl" else None)
        for number, check in enumerate(CHECKS[backend][first:], first + 1):
            started = time.monotonic()
            check(rank)
            torch.cuda.synchronize()
            together.wait()
            passed.value = number
            faulthandler.dump_traceback_later(CHECK_TIMEOUT, exit=True)
            if rank == 0:
                print(f"ok     {backend}: {check.__name__} ({time.monotonic() - started:.1f} s)", flush=True)
        if backend == "ccl":
            if not dist.is_initialized():
                join(rank, backend, f"{folder}/last", GPU)
            exit_with_a_call_under_way(rank)
    except Exception:  # noqa: BLE001
        print(f"rank {rank}: {traceback.format_exc()}", end="", flush=True)
        os._exit(1)


def main(backend: str) -> int:
    names = [check.__name__ for check in CHECKS[backend]] + ["exit"]
    context = multiprocessing.get_context("spawn")
    passed, failures = context.Value("i", 0, lock=False), 0
    with tempfile.TemporaryDirectory() as folder:
        while passed.value < len(names):
            try:
                multiprocessing.spawn(play_rank, (backend, folder, passed, context.Barrier(RANKS)), RANKS)
                print(f"ok     {backend}: exit")
            except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException) as error:
                print(f"FAILED {backend}: {names[passed.value]}: {error}", flush=True)
                failures += 1
            passed.value += 1
    print(f'{failures} failed with "{backend}" on PyTorch {torch.__version__}')
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
