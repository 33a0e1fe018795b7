"""DDP under PyTorch's profiler, whose traces go in the folder given. Each layer's backward pass is slower on rank 1."""

import sys
import time

import ccl_rs
import torch
import torch.distributed as dist

STEPS, LAYERS = 8, 6
USUAL, EXTRA = 0.008, 0.008


def main() -> None:
    # The first profile takes seconds to set up, which would be most of the job.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
        pass
    dist.init_process_group("ccl")
    pause = USUAL + EXTRA * (dist.get_rank() == 1)
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256, bias=False) for _ in range(LAYERS)))
    for weight in layers.parameters():
        weight.register_hook(lambda _: time.sleep(pause))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.25)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        dist.barrier()
        for _ in range(STEPS):
            with ccl_rs.trace_range("forward"), torch.profiler.record_function("within forward"):
                loss = model(torch.ones(8, 256)).sum()
            with ccl_rs.trace_range("backward"):
                loss.backward()
    profiler.export_chrome_trace(f"{sys.argv[1]}/{dist.get_rank()}.json{'.gz' * dist.get_rank()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
