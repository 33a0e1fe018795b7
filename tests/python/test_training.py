"""PyTorch's ways of training on many ranks, each of which must match one process."""

import os
import signal
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from forked import IS_THOROUGH, die, on_ranks
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, post_localSGD_hook, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import (
    PipelineStage,
    Schedule1F1B,
    ScheduleGPipe,
    ScheduleInterleavedZeroBubble,
)
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torch_case import TorchCase

COMPILER = "inductor" if IS_THOROUGH else "aot_eager"
STEPS, BATCH, WIDTH = 4, 8, 10


def new_model() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 7)
    )


def batches() -> list[tuple[torch.Tensor, torch.Tensor]]:
    torch.manual_seed(1)
    return [(torch.randn(BATCH, WIDTH), torch.randn(BATCH, 7)) for _ in range(STEPS)]


def train(model: Any, share: int = 0, shares: int = 1, backward: Any = None) -> list[torch.Tensor]:
    """Trains on a share of each batch, and returns the whole parameters."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for batch in batches():
        inputs, targets = (it.chunk(shares)[share] for it in batch)
        optimizer.zero_grad()
        if backward:
            backward(inputs, targets)
        else:
            mse_loss(model(inputs).float(), targets).backward()
        optimizer.step()
    return [it.full_tensor() if isinstance(it, DTensor) else it.detach() for it in model.parameters()]


def with_buckets(model: nn.Module, **arguments: Any) -> DistributedDataParallel:
    return DistributedDataParallel(model, bucket_cap_mb=0.0005, **arguments)


def with_hook(model: nn.Module, **arguments: Any) -> DistributedDataParallel:
    wrapped = with_buckets(model, **arguments)
    wrapped.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return wrapped


class DataParallel(TorchCase):
    @on_ranks(2)
    def test_ddp(self) -> None:
        expected = train(new_model())
        for option in (
            "broadcast_buffers",
            "find_unused_parameters",
            "gradient_as_bucket_view",
            "static_graph",
        ):
            assert_close(train(with_buckets(new_model(), **{option: True}), self.rank, 2), expected)

    @on_ranks(2)
    def test_communication_hooks(self) -> None:
        # DDP refuses the hook of this name unless there is a GPU.
        bf16 = lambda state, bucket: default_hooks.bf16_compress_hook(state, bucket)
        expected = train(new_model())
        local = post_localSGD_hook.PostLocalSGDState(None, dist.group.WORLD, start_localSGD_iter=2)
        for state, hook, tolerance in [
            (None, default_hooks.allreduce_hook, 1e-6),
            (None, default_hooks.fp16_compress_hook, 1e-3),
            (None, default_hooks.fp16_compress_wrapper(default_hooks.allreduce_hook), 1e-3),
            (None, bf16, 5e-3),
            (local, post_localSGD_hook.post_localSGD_hook, 1e-6),
        ]:
            model = with_buckets(new_model())
            model.register_comm_hook(state, hook)
            assert_close(train(model, self.rank, 2), expected, atol=tolerance, rtol=0)
        for built_in in dist.BuiltinCommHookType.__members__.values():
            model = with_buckets(new_model())
            model._register_builtin_comm_hook(built_in)
            assert_close(train(model, self.rank, 2), expected, atol=1e-3, rtol=0)

    @on_ranks(2)
    def test_powersgd_whose_callbacks_communicate(self) -> None:
        def trained(group: Any, wrap: Callable[..., Any]) -> list[torch.Tensor]:
            model = wrap(new_model(), process_group=group)
            state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=1)
            model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
            return train(model, self.rank, 2)

        # With more than one bucket, Gloo's ranks would make their calls in different orders.
        gloo = dist.new_group(backend="gloo")
        assert_close(trained(None, DistributedDataParallel), trained(gloo, DistributedDataParallel))
        own = nn.utils.parameters_to_vector(trained(None, with_buckets))
        dist.broadcast(first := own.clone(), 0)
        self.assertTrue(own.equal(first))

    @on_ranks(2)
    def test_sparse_gradients_and_uneven_inputs(self) -> None:
        model = DistributedDataParallel(nn.Embedding(4, 2, sparse=True))
        model(torch.tensor([self.rank, 3])).sum().backward()
        self.assertEqual(model.module.weight.grad.to_dense()[:, 0].tolist(), [0.5, 0.5, 0, 1])
        for hook in (None, dist.BuiltinCommHookType.FP16_COMPRESS):
            model = DistributedDataParallel(nn.Linear(1, 1, bias=False))
            if hook is not None:
                model._register_builtin_comm_hook(hook)
            with model.join():
                for _ in range(1 + 2 * self.rank):
                    model(torch.ones(1)).backward()
                    last = model.module.weight.grad.item()
                    model.zero_grad()
            self.assertEqual(last, 0.5 if self.rank else 1)

    @on_ranks(4)
    def test_fsdp2(self) -> None:
        expected = train(new_model())
        flat = init_device_mesh("cpu", (4,))
        hybrid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
        for mesh, dtype, tolerance in [
            (flat, None, 1e-6),
            (hybrid, None, 1e-6),
            (flat, torch.bfloat16, 5e-3),
        ]:
            model = new_model()
            for module in (*model[::2], model):
                fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype))
            assert_close(train(model, self.rank, 4), expected, atol=tolerance, rtol=0)
        # A factor other than the number of ranks makes it a premultiplied sum.
        model = fully_shard(new_model(), mesh=flat)
        model.set_gradient_divide_factor(8.0)
        doubled = train(model, self.rank, 4, lambda x, y: (2 * mse_loss(model(x), y)).backward())
        assert_close(doubled, expected)


class ModelParallel(TorchCase):
    @on_ranks(4)
    def test_tensor_parallelism_within_fsdp2(self) -> None:
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        model = parallelize_module(
            new_model(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
        )
        assert_close(train(fully_shard(model, mesh=mesh["data"]), self.rank // 2, 2), train(new_model()))

    @on_ranks(2)
    def test_redistribution(self) -> None:
        mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(35.0).view(5, 7)
        tensor = distribute_tensor(whole + self.rank, mesh, [Shard(0)])
        for placement in (Shard(1), Replicate(), Shard(0)):
            tensor = tensor.redistribute(mesh, [placement])
            assert_close(tensor.full_tensor(), whole)
        partial = DTensor.from_local(whole, mesh, [Partial()])
        assert_close(partial.redistribute(mesh, [Shard(1)]).full_tensor(), 2 * whole)
        self.assertRaisesRegex(ValueError, "DTensor has no memory", dist.all_reduce, tensor)

    @on_ranks(2)
    def test_pipelines(self) -> None:
        expected = train(new_model())
        for kind in (ScheduleGPipe, Schedule1F1B):
            part = new_model()[2:] if self.rank else new_model()[:2]
            schedule = kind(PipelineStage(part, self.rank, 2, torch.device("cpu")), 4, loss_fn=mse_loss)

            def step(inputs: torch.Tensor, targets: torch.Tensor, schedule: Any = schedule) -> None:
                schedule.step(target=targets) if self.rank else schedule.step(inputs)

            assert_close(train(part, backward=step), expected[2:] if self.rank else expected[:2])

    @on_ranks(2)
    def test_an_interleaved_pipeline(self) -> None:
        model = new_model()
        parts = nn.ModuleList([model[:1], model[1:2], model[2:4], model[4:]][self.rank :: 2])
        stages = [
            PipelineStage(part, self.rank + 2 * n, 4, torch.device("cpu")) for n, part in enumerate(parts)
        ]
        step = ScheduleInterleavedZeroBubble(stages, 4, loss_fn=mse_loss).step
        found = train(
            parts, backward=lambda inputs, targets: step(target=targets) if self.rank else step(inputs)
        )
        assert_close(found, train(new_model())[slice(4, None) if self.rank else slice(4)])


class Compiled(TorchCase):
    @on_ranks(2)
    def test_functional_collectives(self) -> None:
        def calls(data: torch.Tensor, group: Any) -> list[torch.Tensor]:
            dist.all_reduce(in_place := data + 1, group=group)
            return [
                in_place,
                functional.all_reduce(data, "avg", group) * 2,
                functional.all_gather_tensor(data, 0, group) + 0,
                functional.reduce_scatter_tensor(data, "sum", 0, group) + 0,
                functional.all_to_all_single(data, None, None, group) + 0,
                functional.broadcast(data, 1, group) + 0,
                functional.all_reduce_coalesced([data, data], "max", group)[1] + 0,
            ]

        first, second = both = torch.arange(8.0).view(2, 4)
        total, own = first + second, slice(2 * self.rank, 2 * self.rank + 2)
        expected = [total + 2, total, both.flatten(), total[own], both[:, own].flatten(), second, second]
        for function in (calls, torch.compile(calls, backend=COMPILER, fullgraph=True)):
            assert_close(function(both[self.rank], dist.group.WORLD), expected)

    @on_ranks(2)
    def test_make_fx_drops_no_call(self) -> None:
        graph = make_fx(lambda data: functional.all_reduce(data, "sum", dist.group.WORLD) + 0)(torch.zeros(1))
        self.assertEqual(graph(torch.ones(1)).item(), 2)
        self.assertRaisesRegex(
            RuntimeError, "functional", make_fx(lambda data: dist.all_reduce(data)), torch.ones(1)
        )

    @on_ranks(2)
    def test_a_call_between_two_graphs(self) -> None:
        def calls(data: torch.Tensor) -> torch.Tensor:
            work = dist.all_reduce(doubled := data * 2, async_op=True)
            return work.get_future().wait()[0] + doubled

        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*ccl")
            assert_close(torch.compile(calls, backend=COMPILER)(torch.ones(2)), torch.full((2,), 8.0))

    @on_ranks(2)
    def test_compiled_ddp_and_tensor_parallelism(self) -> None:
        expected = train(new_model())
        assert_close(
            train(torch.compile(DistributedDataParallel(new_model()), backend=COMPILER), self.rank, 2),
            expected,
        )
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        model = parallelize_module(new_model(), init_device_mesh("cpu", (2,)), plan)
        assert_close(train(torch.compile(model, backend=COMPILER, fullgraph=True)), expected)


class Interrupted(TorchCase):
    def loss_of(self, wrap: Callable[[Any], Any], halfway: Callable[[], object]) -> torch.Tensor:
        """After some steps, a loss in whose backward pass the last rank runs `halfway`."""
        self.model = model = wrap(inner := new_model())
        train(model, self.rank % 2, 2)
        if self.rank == self.size - 1:
            inner[1].register_full_backward_pre_hook(lambda *_: halfway())
        return model(batches()[0][0]).sum()

    def check_death(self, wrap: Callable[[Any], Any]) -> None:
        self.assertRaisesRegex(dist.DistBackendError, "rank 2", self.loss_of(wrap, die).backward)

    @on_ranks(3, killed=[2])
    def test_a_death_in_ddp(self) -> None:
        self.check_death(with_buckets)

    @on_ranks(3, killed=[2])
    def test_a_death_in_ddp_with_a_hook(self) -> None:
        self.check_death(with_hook)

    @on_ranks(3, killed=[2])
    def test_a_death_in_fsdp2(self) -> None:
        self.check_death(lambda model: fully_shard(model, mesh=init_device_mesh("cpu", (3,))))

    @on_ranks(2, killed=[1])
    def test_a_death_that_only_cpp_waits_for(self) -> None:
        self.check_death_in_static_graph(with_buckets)

    @on_ranks(2, killed=[1])
    def test_a_death_that_only_cpp_waits_for_through_a_hook(self) -> None:
        self.check_death_in_static_graph(with_hook)

    def check_death_in_static_graph(self, wrap: Callable[..., Any]) -> None:
        # The first step's buckets are reduced and awaited in one go.
        model = wrap(new_model(), static_graph=True)
        loss = model(batches()[0][0]).sum()
        if self.rank == 1:
            self.await_news("waiting")
            die()
        threading.Timer(0.2, self.tell, ["waiting"]).start()
        self.assertRaisesRegex(RuntimeError, "rank 1", loss.backward)

    @on_ranks(2)
    def test_ctrl_c_in_backward(self) -> None:
        loss = self.loss_of(with_buckets, lambda: self.await_news("interrupted"))
        if self.rank == 1:
            self.assertRaisesRegex(dist.DistBackendError, "rank 0 aborted", loss.backward)
            return
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        self.assertRaises(KeyboardInterrupt, loss.backward)
        self.tell("interrupted")

    @on_ranks(2)
    def test_forked_data_loaders(self) -> None:
        model = with_buckets(new_model())
        work = dist.all_reduce(total := torch.ones(1 << 22), async_op=True)
        for inputs, _ in DataLoader(
            batches(), batch_size=None, num_workers=2, multiprocessing_context="fork"
        ):
            model(inputs).sum().backward()
        work.wait()
        self.assertEqual(total.unique().item(), 2)
        misuse = DataLoader(
            [0], num_workers=1, collate_fn=lambda _: dist.barrier(), multiprocessing_context="fork"
        )
        self.assertRaisesRegex(RuntimeError, "forked child", list, misuse)
        self.check_works()
