"""Runs PyTorch's "nccl" backend on ccl-rs, in two processes that share GPU 0.

LD_PRELOAD=PREFIX/lib/ccl/nccl/libnccl.so.2 python3 ddp.py
"""

import copy
import ctypes
import re
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
GPU = torch.device("cuda", 0)


def check_library() -> None:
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


def values(rank: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Small integers, so that every sum is exact."""
    return (torch.arange(100_000, device=GPU) % 31 + rank).to(dtype)


def check_collectives(rank: int) -> None:
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        data = values(rank, dtype)
        dist.all_reduce(data)
        assert torch.equal(data, values(0, dtype) + values(1, dtype))

    data = values(rank)
    dist.broadcast(data, src=1)
    assert torch.equal(data, values(1))

    both = torch.cat([values(0), values(1)])
    gathered = torch.zeros_like(both)
    dist.all_gather_into_tensor(gathered, values(rank))
    assert torch.equal(gathered, both)

    dist.reduce_scatter_tensor(data, both + rank, op=dist.ReduceOp.AVG)
    assert torch.equal(data, values(rank) + 0.5)

    dist.all_to_all_single(gathered, both + 10 * rank)
    assert torch.equal(gathered, torch.cat([values(rank), values(rank) + 10]))

    peer = 1 - rank
    send = dist.P2POp(dist.isend, values(rank), peer)
    for work in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, data, peer)]):
        work.wait()
    assert torch.equal(data, values(peer))

    # With a device bound to the world, PyTorch makes this group with ncclCommSplit.
    group = dist.new_group([0, 1])
    data = values(rank)
    dist.all_reduce(data, op=dist.ReduceOp.MAX, group=group)
    assert torch.equal(data, values(1))
    dist.barrier()


def train(model: nn.Module, inputs: torch.Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in inputs:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch[:, :4].sin()).backward()
        optimizer.step()


def check_training(rank: int) -> None:
    """Each rank trains on half of every batch, and must match training on all of it."""
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(32, 128), nn.Tanh(), nn.Linear(128, 4)).to(GPU)
    inputs = torch.randn(20, 64, 32, device=GPU)
    shared = copy.deepcopy(alone)
    train(DistributedDataParallel(shared, device_ids=[GPU]), inputs[:, rank::RANKS])
    train(alone, inputs)
    torch.testing.assert_close(shared.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-5)


def play_rank(rank: int, store_path: str) -> None:
    torch.cuda.set_device(GPU)
    dist.init_process_group(
        "nccl",
        store=dist.FileStore(store_path, RANKS),
        rank=rank,
        world_size=RANKS,
        timeout=timedelta(seconds=30),
        device_id=GPU,
    )
    check_collectives(rank)
    check_training(rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    check_library()
    with tempfile.TemporaryDirectory() as directory:
        spawn(play_rank, args=(f"{directory}/store",), nprocs=RANKS)
    print(f"ok     collectives and DDP on PyTorch {torch.__version__}")
