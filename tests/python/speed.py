"""Times the backend beside Gloo, on 2 ranks with one thread each. `tests/python/run speed` runs it.

The backends take turns within one pair of processes. A turn takes the time of the slower rank.
A collective's input is written anew before each call, outside the time taken.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed import fake_pg  # noqa: F401 (It registers the backend "fake".)

SIZES = [8 << shift for shift in (0, 3, 6, 9, 12, 15, 18, 21, 23)]
TURNS, SECONDS_A_TURN = 7, 0.02
PEERS = ("gloo", "ccl")
MODEL = "distilbert/distilgpt2"

Call = Callable[[], object]


def say(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def seconds_of(call: Call, repeats: int, prepare: Call) -> float:
    dist.barrier()
    elapsed = 0.0
    for _ in range(repeats):
        prepare()
        started = time.perf_counter()
        call()
        elapsed += time.perf_counter() - started
    dist.all_reduce(longest := torch.tensor(elapsed), dist.ReduceOp.MAX)
    return float(longest) / repeats


def compare(calls: dict[str, Call], turns: int = TURNS, prepare: Call = lambda: None) -> dict[str, float]:
    """Gives each call's best turn. That favours Gloo, whose turns vary far more."""
    for call in calls.values():
        call()
    repeats = {name: int(SECONDS_A_TURN / seconds_of(call, 2, prepare)) + 1 for name, call in calls.items()}
    rounds = [
        {name: seconds_of(call, repeats[name], prepare) for name, call in calls.items()} for _ in range(turns)
    ]
    return {name: min(times[name] for times in rounds) for name in calls}


def collectives_of(size: int) -> dict[str, tuple[list[torch.Tensor], Callable[..., object]]]:
    """Each with its inputs. `size` is the bytes in the larger buffer."""
    rank, whole, other = dist.get_rank(), torch.zeros(size // 4), torch.zeros(size // 4)
    half, halves = torch.zeros(size // 8), [torch.zeros(size // 8) for _ in range(2)]

    def there_and_back(group: Any) -> None:
        for step in (dist.recv, dist.send) if rank else (dist.send, dist.recv):
            step(whole, 1 - rank, group)

    return {
        "all_reduce": ([whole], partial(dist.all_reduce, whole)),
        "all_reduce_coalesced": (halves, partial(dist.all_reduce_coalesced, halves)),
        "reduce": ([whole], partial(dist.reduce, whole, 0)),
        "broadcast": ([whole], partial(dist.broadcast, whole, 0)),
        "all_gather": ([half], partial(dist.all_gather, halves, half)),
        "all_gather_into_tensor": ([half], partial(dist.all_gather_into_tensor, whole, half)),
        "reduce_scatter": (halves, partial(dist.reduce_scatter, half, halves)),
        "reduce_scatter_tensor": ([whole], partial(dist.reduce_scatter_tensor, half, whole)),
        "all_to_all": (halves, partial(dist.all_to_all, [it.clone() for it in halves], halves)),
        "all_to_all_single": ([whole], partial(dist.all_to_all_single, other, whole)),
        "gather": ([half], partial(dist.gather, half, None if rank else halves, 0)),
        "scatter": (halves, partial(dist.scatter, half, None if rank else halves, 0)),
        "send, recv": ([whole], there_and_back),
    }


def collectives(groups: dict[str, Any], only: list[str]) -> None:
    def on_both(inputs: list[torch.Tensor], call: Callable[..., object]) -> dict[str, float]:
        calls: dict[str, Call] = {name: partial(call, group=groups[name]) for name in PEERS}
        return compare(calls, prepare=lambda: [it.fill_(1) for it in inputs])

    rows: dict[str, list[dict[str, float]]] = {}
    for size in SIZES:
        for name, case in collectives_of(size).items():
            if name in only or not only:
                rows.setdefault(name, []).append(on_both(*case))
    rows["barrier"] = [on_both([], dist.barrier)]
    say(f"{'microseconds at bytes':30}" + "".join(f"{size:10}" for size in SIZES))
    for name, row in rows.items():
        for backend in PEERS:
            say(f"{name:24}{backend:6}" + "".join(f"{times[backend] * 1e6:10.1f}" for times in row))
        ratios = [times["gloo"] / times["ccl"] for times in row]
        summary = f"   geometric mean {statistics.geometric_mean(ratios):.1f}, least {min(ratios):.1f}"
        say(f"{'':24}ratio " + "".join(f"{ratio:10.1f}" for ratio in ratios) + summary)


def overhead(groups: dict[str, Any], _only: list[str]) -> None:
    """An allreduce of 8 bytes, beside PyTorch's C++ backend that does nothing, and a Python one."""

    class Idle(dist.ProcessGroup):
        def allreduce(self, _tensors: object, _options: object) -> None:
            pass

    groups = {"ccl": groups["ccl"], "fake": groups["fake"], "idle in Python": Idle(0, 1)}
    data = torch.zeros(2)
    calls: dict[str, Call] = {name: partial(dist.all_reduce, data, group=it) for name, it in groups.items()}
    times = compare(calls, 25, lambda: data.fill_(1))
    say(", ".join(f"{name}: {seconds * 1e6:.2f} us" for name, seconds in times.items()))


def load_model() -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(MODEL)


class Stopwatch:
    """Adds up the time that the functions which it wraps take."""

    seconds = 0.0

    def __call__(self, function: Callable[..., object]) -> Callable[..., object]:
        def timed(*arguments: object, **named: object) -> object:
            started = time.perf_counter()
            result = function(*arguments, **named)
            self.seconds += time.perf_counter() - started
            return result

        return timed


def report(what: str, steps: dict[str, Call], turns: int, inside: Stopwatch | None, parts: int = 1) -> None:
    """Communication is the time `inside` blocking calls, or else what a step takes beyond one on "fake"."""

    def turn(step: Call) -> list[float]:
        before = inside.seconds if inside else 0
        whole = seconds_of(step, 1, lambda: None)
        dist.all_reduce(part := torch.tensor(inside.seconds - before if inside else 0.0), dist.ReduceOp.AVG)
        return [whole, float(part)]

    rounds = torch.tensor([[turn(step) for step in steps.values()] for _ in range(2 + turns)])[2:] / parts
    if not inside:
        rounds[..., 1] = rounds[..., 0] - rounds[:, list(steps).index("fake"), :1]
    for name, (whole, part) in zip(steps, rounds.median(0).values.tolist()):
        say(f"{what} on {name}: {whole * 1e3:.1f} ms, communication {part * 1e3:.2f} ms ({part / whole:.1%})")


def training(wrap: Callable[[Any], Any]) -> Call:
    model, batch = wrap(load_model()), torch.randint(50_000, (1, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def step() -> None:
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def ddp(groups: dict[str, Any], _only: list[str]) -> None:
    def wrap(name: str, model: Any) -> Any:
        model = DistributedDataParallel(model, process_group=groups[name], init_sync=False)
        if name == "fake":
            # Its futures hold no tensors.
            model.register_comm_hook(None, noop_hook)
        return model

    report("a DDP step", {name: training(partial(wrap, name)) for name in groups}, 21, None)


def fsdp2(groups: dict[str, Any], _only: list[str]) -> None:
    def wrap(name: str, model: Any) -> Any:
        mesh = DeviceMesh.from_group(groups[name], "cpu")
        for module in (*model.transformer.h, model):
            fully_shard(module, mesh=mesh)
        return model

    inside = Stopwatch()
    for name in ("all_gather_single", "reduce_scatter_single"):
        setattr(dist, name, inside(getattr(dist, name)))
    report("an FSDP2 step", {name: training(partial(wrap, name)) for name in groups}, 11, inside)


def split_between_ranks(model: Any, sum_up: Callable[[torch.Tensor], object]) -> None:
    """Halves each block as Megatron does: by heads and by hidden units, with two allreduces."""
    rank = dist.get_rank()
    for block in model.transformer.h:
        block.attn.split_size //= 2
        block.attn.num_heads //= 2
        for layer, parts in ((block.attn.c_attn, 3), (block.mlp.c_fc, 1)):
            layer.nf //= 2
            for parameter in (layer.weight, layer.bias):
                parameter.data = (
                    parameter.unflatten(-1, (parts, 2, -1))[..., rank, :].flatten(-2).contiguous()
                )
        for layer in (block.attn.c_proj, block.mlp.c_proj):
            layer.weight.data, layer.bias.data = layer.weight.chunk(2)[rank].clone(), layer.bias / 2
            layer.register_forward_hook(lambda _layer, _input, output: sum_up(output))


def tokens(groups: dict[str, Any], _only: list[str]) -> None:
    model, count, current = load_model().requires_grad_(False), 16, {}

    def generate(group: Any) -> list[int]:
        current["group"], made, cache = group, [464], None
        for _ in range(count):
            output = model(torch.tensor([made[-1:]]), past_key_values=cache)
            made.append(int(output.logits.argmax()))
            cache = output.past_key_values
        return made

    alone = generate(None)
    inside = Stopwatch()
    split_between_ranks(model, inside(lambda output: dist.all_reduce(output, group=current["group"])))
    assert generate(groups["ccl"]) == generate(groups["gloo"]) == alone
    steps: dict[str, Call] = {name: partial(generate, groups[name]) for name in PEERS}
    report("a tensor-parallel token", steps, 15, inside, count)


BENCHMARKS: dict[str, Callable[[dict[str, Any], list[str]], None]] = {
    "collectives": collectives,
    "overhead": overhead,
    "ddp": ddp,
    "fsdp2": fsdp2,
    "tokens": tokens,
}


def be_rank(rank: int, folder: str, arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("ccl", f"file://{folder}/store", rank=rank, world_size=2)
    groups = {backend: dist.new_group(backend=backend) for backend in (*PEERS, "fake")}
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](groups, arguments.only)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS, help="what to time (default: all)")
    parser.add_argument("--only", action="append", default=[], metavar="COLLECTIVE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(be_rank, (folder, arguments), 2, start_method="fork")


if __name__ == "__main__":
    main()
