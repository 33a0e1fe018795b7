"""Every collective, operation and type, beside Gloo and beside the plain arithmetic."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from forked import IS_THOROUGH, on_ranks
from torch.distributed import ReduceOp
from torch.distributed import _functional_collectives as functional
from torch_case import HAS_BACKENDS, TorchCase, assert_same

INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
GLOO_TYPES = [torch.bool, *INTEGERS, *FLOATS, *COMPLEX]
MORE_INTEGERS = [torch.int16, torch.uint16, torch.uint32, torch.uint64]
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
COUNTS = (1, 67, 300_007) if IS_THOROUGH else (67,)


def operations(dtype: torch.dtype) -> list[Any]:
    return list(FOLDS)[: 1 if dtype.is_complex else 4 if dtype.is_floating_point else None]


def table(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    """The same on all ranks, and small enough for every type to be exact."""
    numbers = torch.randint(0, 4, (2, *shape), generator=torch.Generator().manual_seed(sum(shape)))
    return (numbers[0] + 1j * numbers[1] if dtype.is_complex else numbers[0]).to(dtype)


def apart(tensor: torch.Tensor) -> list[torch.Tensor]:
    return [row.clone() for row in tensor]


def reductions(inputs: torch.Tensor, op: Any, **how: Any) -> Iterator[tuple[str, torch.Tensor, Any]]:
    """Yields each form's name, its result, and the part of the whole reduction that this is."""
    rank, everything = dist.get_rank(), slice(None)
    finish(dist.all_reduce(data := inputs[rank].clone(), op, **how))
    yield "all_reduce", data, everything
    finish(dist.all_reduce_coalesced(rows := apart(inputs[rank]), op, **how))
    yield "all_reduce_coalesced", torch.stack(rows), everything
    finish(dist.reduce(data := inputs[rank].clone(), 1, op, **how))
    if rank == 1:
        yield "reduce", data, everything
    finish(dist.reduce_scatter_tensor(own := torch.empty_like(data[0]), inputs[rank].flatten(), op, **how))
    yield "reduce_scatter_tensor", own, rank
    finish(dist.reduce_scatter(own := torch.empty_like(data[0]), apart(inputs[rank]), op, **how))
    yield "reduce_scatter", own, rank


def moves(inputs: torch.Tensor, **how: Any) -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
    """Yields each form's name, its result, and what that should be."""
    rank, own = dist.get_rank(), inputs[dist.get_rank()]
    finish(dist.broadcast(data := own.clone(), 1, **how))
    yield "broadcast", data, inputs[1]
    finish(dist.all_gather(rows := apart(own), own[0], **how))
    yield "all_gather", torch.stack(rows), inputs[:, 0]
    finish(dist.all_gather_into_tensor(data := own.flatten().clone(), own[0], **how))
    yield "all_gather_into_tensor", data, inputs[:, 0].flatten()
    finish(dist.all_gather_coalesced(lists := [apart(it) for it in inputs.flip(0)], apart(own), **how))
    yield "all_gather_coalesced", torch.stack([torch.stack(it) for it in lists]), inputs
    finish(dist.all_to_all_single(data := own.clone(), own, **how))
    yield "all_to_all_single", data, inputs[:, rank]
    finish(dist.scatter(data := own[0].clone(), apart(own) if rank == 2 else None, 2, **how))
    yield "scatter", data, inputs[2, rank]
    finish(dist.gather(own[0], (rows := apart(own)) if rank == 1 else None, 1, **how))
    if rank == 1:
        yield "gather", torch.stack(rows), inputs[:, 0]


def finish(work: Any) -> None:
    if work is not None:
        work.wait()


class BesideGloo(TorchCase):
    @on_ranks(3)
    def test_reductions(self) -> None:
        gloo = dist.new_group(backend="gloo")
        for dtype, count in itertools.product(GLOO_TYPES, COUNTS):
            inputs = table(dtype, 3, 3, count)
            for op in operations(dtype):
                whole = functools.reduce(FOLDS[op], inputs)
                theirs = {name: result for name, result, _ in reductions(inputs, op, group=gloo)}
                for async_op in (False, True):
                    for name, result, part in reductions(inputs, op, async_op=async_op):
                        assert_same(result, whole[part], (name, op, dtype))
                        assert_same(result, theirs[name], (name, op, dtype, "beside Gloo"))

    @on_ranks(3)
    def test_moves(self) -> None:
        gloo = dist.new_group(backend="gloo")
        for dtype, count in itertools.product(GLOO_TYPES, COUNTS):
            inputs = table(dtype, 3, 3, count)
            # Gloo cannot gather complex numbers.
            plain = inputs.view(inputs.dtype.to_real())
            theirs = {name: result.view(dtype) for name, result, _ in moves(plain, group=gloo)}
            for async_op in (False, True):
                for name, result, expected in moves(inputs, async_op=async_op):
                    assert_same(result, expected, (name, dtype))
                    assert_same(result, theirs[name], (name, dtype, "beside Gloo"))

    @on_ranks(3)
    def test_uneven_splits_and_sparse_sums(self) -> None:
        rank, results = self.rank, []
        for group in (None, dist.new_group(backend="gloo")):
            sent, received = [rank * peer for peer in range(3)], [peer * rank for peer in range(3)]
            rows = torch.arange(6.0 * rank).view(3 * rank, 2) + 100 * rank
            dist.all_to_all_single(output := torch.zeros_like(rows), rows, received, sent, group=group)
            indices = torch.tensor([[rank, 3, 3][: 2 * rank]], dtype=torch.int64)
            sparse = torch.sparse_coo_tensor(indices, torch.ones(indices.numel(), 2), (5, 2))
            dist.all_reduce(sparse, group=group)
            results.append((output, sparse.to_dense()))
        assert_same(*results)


class BeyondGloo(TorchCase):
    @on_ranks(3)
    def test_more_types_and_sizes(self) -> None:
        for dtype, count in [
            *itertools.product(MORE_INTEGERS, COUNTS),
            (torch.int64, 0),
            (torch.int64, 300_007),
        ]:
            inputs = table(torch.int64, 3, 3, count)
            for op in FOLDS:
                for name, result, part in reductions(inputs.to(dtype), op):
                    assert_same(result.long(), functools.reduce(FOLDS[op], inputs)[part], (name, op, dtype))
            for name, result, expected in moves(inputs):
                assert_same(result, expected, name)
        for dtype in (*MORE_INTEGERS, torch.float8_e4m3fn, torch.float8_e5m2, torch.complex32):
            inputs = table(torch.float32, 3, 5).to(dtype)
            dist.all_gather_into_tensor(output := torch.empty_like(inputs), inputs[self.rank])
            assert_same(output.view(torch.uint8), inputs.view(torch.uint8), dtype)

    @on_ranks(2)
    def test_float8(self) -> None:
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
            for op, expected in [(ReduceOp.SUM, [4, -1]), (ReduceOp.AVG, [2, -0.5]), (ReduceOp.MIN, [1, -2])]:
                dist.all_reduce(data := torch.tensor([[1, 1], [3, -2]][self.rank]).to(dtype), op)
                self.assertEqual(data.float().tolist(), expected)

    @on_ranks(3)
    def test_averages_and_premultiplied_sums(self) -> None:
        for dtype in (*INTEGERS, *FLOATS, *COMPLEX):
            inputs = 3 * table(dtype, 3, 3, 67)
            total = inputs.sum(0)
            expected = [(ReduceOp.AVG, total / 3), (dist._make_nccl_premul_sum(2.0), 2 * total)]
            if dtype in FLOATS:
                expected.append((dist._make_nccl_premul_sum(torch.tensor([0.5])), total / 2))
            for op, whole in expected:
                for name, result, part in reductions(inputs, op):
                    assert_same(result, whole[part].to(dtype), (name, op, dtype))

    @on_ranks(5)
    def test_half_precision_is_rounded_once(self) -> None:
        dist.all_reduce(data := torch.eye(5, dtype=torch.bfloat16)[self.rank] * 255 + 1)
        self.assertEqual(data.tolist(), [260] * 5)

    @on_ranks(3)
    def test_lists_of_uneven_tensors(self) -> None:
        for scale in (1, 100_000):
            parts = [torch.arange(count * scale) for count in (2, 0, 3)]
            dist.all_gather(gathered := [torch.zeros_like(part) for part in parts], parts[self.rank])
            assert_same(gathered, parts)
            dist.reduce_scatter(own := torch.zeros_like(parts[self.rank]), parts)
            assert_same(own, 3 * parts[self.rank])
            dist.all_to_all(received := [own.clone() for _ in parts], [part + self.rank for part in parts])
            assert_same(received, [parts[self.rank] + peer for peer in range(3)])

    @on_ranks(2)
    def test_strided_tensors(self) -> None:
        views: list[Callable[[Any], Any]] = [lambda it: it[:, 1], lambda it: it.t(), lambda it: it[::2]]
        for view, async_op in itertools.product(views, (False, True)):
            tables = [table(torch.float32, 8, 4) + rank for rank in range(2)]
            data, expected = tables[self.rank].clone(), tables[self.rank].clone()
            finish(dist.all_reduce(view(data), async_op=async_op))
            view(expected).copy_(view(tables[0] + tables[1]))
            assert_same(data, expected)
            outputs = torch.zeros(2, 8, 4)
            finish(dist.all_gather(list(map(view, outputs)), view(tables[self.rank]), async_op=async_op))
            assert_same(list(map(view, outputs)), list(map(view, tables)))
            finish(dist.broadcast(view(data := tables[self.rank].clone()), 0, async_op=async_op))
            assert_same(view(data), view(tables[0]))
            finish(dist.all_to_all_single(view(data), view(tables[self.rank]), async_op=async_op))
            assert_same(view(data), torch.cat([view(it).chunk(2)[self.rank] for it in tables]))

    @on_ranks(2)
    def test_tensors_that_are_not_simply_memory(self) -> None:
        import ccl_rs.torch

        dist.all_reduce(parameter := torch.nn.Parameter(torch.ones(2)))
        dist.all_reduce(awaited := functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD))
        dist.all_reduce(shared := ccl_rs.torch.zeros(2, 1 << 18, dtype=torch.bfloat16).add_(1))
        self.assertEqual((parameter.tolist(), awaited.tolist(), shared.unique().item()), ([2, 2], [4, 4], 2))
        negated = torch.tensor([1j]).conj().imag
        dist.all_gather_into_tensor(output := torch.zeros(2), negated)
        self.assertEqual(output.tolist(), [-1, -1])
        with ccl_rs.Communicator.join(ccl_rs.new_id(), 0, 1) as alone:
            alone.allreduce(torch.tensor([1j]).conj(), out=(output := torch.tensor([0j])))
        self.assertEqual(output.item(), -1j)

    @on_ranks(2)
    def test_coalescing(self) -> None:
        for device, async_ops in itertools.product((None, torch.device("cpu")), (False, True)):
            inputs = [torch.ones(2), torch.ones(200_000, dtype=torch.int64)]
            gathered, parts = (
                [it.new_zeros(2 * len(it)) for it in inputs],
                [it.chunk(2)[0] * 0 for it in inputs],
            )
            for call, arguments in [
                (dist.all_reduce, [inputs]),
                (dist.all_gather_into_tensor, [gathered, inputs]),
                (dist.reduce_scatter_tensor, [parts, inputs]),
            ]:
                with dist._coalescing_manager(device=device, async_ops=async_ops) as manager:
                    for tensors in zip(*arguments):
                        call(*tensors)
                manager.wait()
            self.assertEqual([it.unique().item() for it in inputs + gathered + parts], [2, 2, 2, 2, 4, 4])

    @on_ranks(2)
    def test_the_methods_of_a_group_and_the_profiler(self) -> None:
        group, data = dist.group.WORLD, torch.tensor([1.0 + self.rank])
        with torch.autograd.profiler.profile() as profile:
            group.allreduce(data, op=ReduceOp.MAX).wait()
        self.assertIn("ccl:all_reduce", [event.name for event in profile.function_events])
        group.reduce(data, 1, ReduceOp.SUM).wait()
        group.broadcast(data, root=1).wait()
        group.allgather(gathered := apart(torch.zeros(2, 1)), data).wait()
        self.assertEqual(torch.cat(gathered).tolist(), [4, 4])
        dist.all_gather_object(objects := [None, None], {"rank": self.rank})
        self.assertEqual(objects, [{"rank": 0}, {"rank": 1}])
        if HAS_BACKENDS:
            dist.gather_single(data, gathered := torch.zeros(2), 1)
            self.assertEqual(gathered.tolist(), [4 * self.rank] * 2)
            torch.ops.c10d.broadcast_([gathered], group.boxed(), 1, 0, False)
            self.assertEqual(gathered.tolist(), [4, 4])

    @on_ranks(2)
    def test_bad_arguments_leave_the_group_working(self) -> None:
        three = torch.ones(3)
        cases: dict[str, Callable[[], object]] = {
            "not defined for float32": lambda: dist.all_reduce(three, ReduceOp.BXOR),
            "not defined for bool": lambda: dist.all_reduce(three.bool(), ReduceOp.AVG),
            "not reduced": lambda: dist.all_reduce(three.to(torch.float8_e5m2fnuz)),
            "on meta": lambda: dist.all_reduce(three.to("meta")),
            "sparse, nested": lambda: dist.broadcast(three.to_sparse(), 0),
            "negated view": lambda: dist.all_reduce(torch.tensor([1j]).conj().imag),
            "one place in memory": lambda: dist.all_reduce(three.expand(2, 3)),
            "root is 2": lambda: dist.broadcast(three, group_src=2),
            "blocks of 3 elements": lambda: dist.all_gather_into_tensor(torch.ones(8), three),
            "add up to 4": lambda: dist.all_to_all_single(three, three.clone(), [2, 2], [2, 1]),
            "3 rows, which 2 ranks": lambda: dist.all_to_all_single(torch.ones(3, 2), torch.ones(3, 2)),
            "list of one entry": lambda: dist.group.WORLD.allreduce([three, three]),
        }
        for message, call in cases.items():
            self.assertRaisesRegex(ValueError, message, call)
        self.check_works()
