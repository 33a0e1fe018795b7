"""`ccl_rs` without PyTorch."""

import array
import ctypes
import gc
import mmap
import os
import random
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import ccl_rs
import numpy as np
from forked import DEADLINE, Case, die, on_ranks, wait_until

NUMBERS = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()  # noqa: SIM905
FOLDS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
same = np.testing.assert_array_equal


class OnlyDLPack:
    def __init__(self, data: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.__dlpack__ = lambda: data.__dlpack__()


def on_gpu(data: Any) -> Any:
    """DLPack's description of this array, but for the device: `kDLCUDA` follows the address."""
    capsule, pointer_in = data.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
    pointer_in.restype = ctypes.c_void_p
    ctypes.c_int32.from_address(pointer_in(ctypes.py_object(capsule), b"dltensor") + 8).value = 2
    return SimpleNamespace(__dlpack__=lambda: capsule)


class World(Case):
    def setUp(self) -> None:
        # A forked child may use the id: ranks that share a host don't meet in its maker.
        self.unique_id = ccl_rs.new_id()

    def join(self) -> None:
        self.world = ccl_rs.Communicator.join(self.unique_id, self.rank, self.size)

    def leave(self) -> None:
        self.world.close()
        self.assertNotIn("torch", sys.modules)

    def check_works(self, world: ccl_rs.Communicator) -> None:
        ones = np.ones(3)
        world.allreduce(ones)
        same(ones, world.size)


class Results(World):
    @on_ranks(3)
    def test_every_operation_on_every_type(self) -> None:
        numbers = np.random.default_rng(0)
        for dtype in [*NUMBERS, "bool", "complex64", "complex128"]:
            folds: dict[Any, Any] = FOLDS | BITWISE if dtype[0] in "iub" else FOLDS
            for count in (0, 1, 67, 70_001):
                inputs = numbers.integers(0, 5, (3, count)).astype(dtype)
                if dtype[0] == "c":
                    inputs += 1j * numbers.integers(-3, 3, (3, count))
                    folds = {"sum": np.add, "prod": np.multiply}
                for op, fold in folds.items():
                    data = inputs[self.rank].copy()
                    self.world.allreduce(data, op)
                    same(data, fold.reduce(inputs, dtype=dtype), f"{op} of {count} {dtype}")
        for dtype in NUMBERS:
            data, out = np.array([7, 8, 12][self.rank], dtype), np.zeros((), dtype)
            self.world.allreduce(data, "avg", out=out)
            same(out, 9)
            self.world.allreduce(data, ccl_rs.PremulSum(self.rank), out=out)
            same(out, 32)

    @on_ranks(3)
    def test_every_collective(self) -> None:
        world, rank = self.world, self.rank
        for wait in (True, False):
            for block in (2, 100_003):
                table = np.arange(9 * block).reshape(3, 3, block)
                one, each = np.zeros(block, int), np.zeros((3, block), int)
                world.allgather(table[rank, 0], each, wait=wait).wait()
                same(each, table[:, 0])
                world.reduce_scatter(table[rank], one, wait=wait).wait()
                same(one, table[:, rank].sum(0))
                world.alltoall(table[rank], each, wait=wait).wait()
                same(each, table[:, rank])
                world.scatter(table[1] if rank == 1 else None, one, 1, wait=wait).wait()
                same(one, table[1, rank])
                world.gather(one, each if rank == 2 else None, 2, wait=wait).wait()
                same(each, table[1] if rank == 2 else table[:, rank])
                world.reduce(one, 0, "max", wait=wait).wait()
                same(one, table[1, rank or 2])
                world.broadcast(one, 1, wait=wait).wait()
                same(one, table[1, 1])
                world.barrier(wait=wait).wait()

    @on_ranks(3)
    def test_uneven_blocks_and_lists(self) -> None:
        world, rank, counts = self.world, self.rank, [5, 0, 100_003]
        whole = np.arange(sum(counts))
        parts = np.split(whole, np.cumsum(counts)[:-1])
        found, own = np.zeros_like(whole), np.zeros_like(parts[rank])
        world.allgatherv(parts[rank], found, counts)
        same(found, whole)
        apart = [np.zeros_like(part) for part in parts]
        world.allgatherv(parts[rank], apart)
        same(np.concatenate(apart), whole)
        world.reduce_scatterv(apart, own)
        same(own, 3 * parts[rank])
        world.scatterv(whole, own, 2, counts)
        same(own, parts[rank])
        world.gatherv(-own, found, 1, counts)
        same(found, -whole if rank == 1 else whole)
        received = np.zeros(3 * counts[rank], int)
        world.alltoallv(whole + rank, received, counts)
        same(received.reshape(3, -1), [parts[rank] + peer for peer in range(3)])

    @on_ranks(5)
    def test_long_lists_in_any_layout(self) -> None:
        world, rank, tables, own_choice = (
            self.world,
            self.rank,
            np.random.default_rng(0),
            random.Random(self.rank),
        )

        def laid_out(rows: Any) -> Any:
            """Each rank chooses for itself: one array, rows apart, rows in reverse, or a row with gaps."""
            gapped = [np.repeat(rows[0], 2)[::2], *rows[1:].copy()]
            return own_choice.choice([rows.copy(), [*map(np.copy, rows)], [*rows[::-1].copy()[::-1]], gapped])

        for block in (1_700, 9_001, 70_001) * 3:
            table = tables.integers(0, 99, (5, 5, block))
            one, zeros = np.zeros(block, int), np.zeros((5, block), int)
            world.alltoall(laid_out(table[rank]), each := laid_out(zeros))
            same(each, table[:, rank])
            world.allgather(each[rank], each)
            same(each, table[range(5), range(5)])
            world.alltoallv(each := laid_out(table[rank]), each)
            same(each, table[:, rank])
            for op, fold in (("sum", np.add), ("bxor", np.bitwise_xor)):
                world.reduce_scatter(laid_out(table[rank]), one, cast(ccl_rs.Op, op))
                same(one, fold.reduce(table[:, rank]))
            world.scatter(laid_out(table[3]), one, 3)
            world.gather(one, each := laid_out(zeros), 1)
            same(each, table[3] if rank == 1 else zeros)
            # One array in all places of a list must not spoil what the others get.
            world.allgather(table[rank, 0], each := [one] * 5 if rank == 2 else laid_out(zeros))
            same(each, [table[4, 0]] * 5 if rank == 2 else table[:, 0])

    @on_ranks(2)
    def test_strides_leave_their_neighbours_alone(self) -> None:
        views: list[Callable[[Any], Any]] = [
            lambda it: it[:, 1, 2],
            lambda it: it.T,
            lambda it: it[::2],
            lambda it: it[::-1, :, ::-3],
            lambda it: it[1:, 1:, 1:],
        ]
        for view in views:
            for dtype in ("int8", "float16", "float32", "complex128"):
                for wrap in (lambda it: it, OnlyDLPack, OldDLPack):
                    data = (np.arange(210) % 50).reshape(5, 6, 7).astype(dtype)
                    expected = data.copy()
                    view(expected)[...] *= 2
                    # The other rank's layout is another, but its elements are the same.
                    own = view(data) if self.rank == 0 else view(data).copy()
                    self.world.allreduce(wrap(own), wait=False).wait()
                    same(own, view(expected))
                    if self.rank == 0:
                        same(data, expected)

    @on_ranks(2)
    def test_buffers_may_overlap(self) -> None:
        data = np.arange(4) + 10 * self.rank
        self.world.allgather(data[1:3], data)
        same(data, [1, 2, 11, 12])
        self.world.reduce_scatter(data, data[:2])
        same(data[:2], [[2, 4], [22, 24]][self.rank])

    @on_ranks(2)
    def test_anything_with_the_buffer_protocol(self) -> None:
        world, is_root = self.world, self.rank == 0
        for numbers in (array.array("d", [1, 2]), (ctypes.c_int * 2)(1, 2), bytearray([1, 2])):
            world.allreduce(numbers)
            self.assertEqual(list(numbers), [2, 4])
        text = b"hello" if is_root else bytearray(5)
        world.broadcast(text, 0)
        self.assertEqual(text, b"hello")
        pages = mmap.mmap(-1, 1 << 20, prot=mmap.PROT_READ | (0 if is_root else mmap.PROT_WRITE))
        world.broadcast(pages, 0)
        pages.close()
        records = np.array([(self.rank, b"ab")], [("Own", "i2"), ("name", "S3")])
        gathered = np.zeros(2, records.dtype)
        world.allgather(records, gathered)
        self.assertEqual(gathered.tolist(), [(0, b"ab"), (1, b"ab")])

    @on_ranks(2)
    def test_zero_copy_memory(self) -> None:
        data = ccl_rs.zeros((3, 1 << 18), np.float32)
        self.assertEqual((data.shape, data.ctypes.data % mmap.PAGESIZE, data.any()), ((3, 1 << 18), 0, False))
        row = data[1]
        del data
        gc.collect()
        row += self.rank + 1
        self.world.allreduce(row)
        same(row, 3)
        self.assertEqual((ccl_rs.zeros(0).shape, bytes(ccl_rs.shared_bytes(2))), ((0,), b"\0\0"))


class Requests(World):
    @on_ranks(3)
    def test_tags_and_any_source(self) -> None:
        if self.rank:
            sends = [self.world.send(np.array(10 * self.rank + tag), 0, tag, wait=False) for tag in (1, 2)]
            self.assertTrue(all(send.wait() for send in sends))
            return
        value = np.array(0)
        for tag in (2, 1):
            found = {self.world.recv(value, tag=tag).source: int(value) for _ in range(2)}
            self.assertEqual(found, {1: 10 + tag, 2: 20 + tag})

    @on_ranks(2)
    def test_a_dropped_request_goes_on_and_then_frees_its_array(self) -> None:
        kept, dropped = np.ones((9, 2))[:, 0], np.ones(1 << 20)
        is_alive = weakref.ref(dropped)
        if self.rank == 1:
            self.await_news("started")
        request = self.world.allreduce(kept, wait=False)
        self.world.allreduce(dropped, wait=False)
        del dropped
        if self.rank == 0:
            self.assertEqual((request.test(), request.wait(0.01)), (False, False))
            self.assertIsNotNone(is_alive())
            self.tell("started")
        del request
        self.world.barrier()
        same(kept, 2)
        self.assertIsNone(is_alive())

    @on_ranks(2)
    def test_closing_waits_for_sends_but_not_for_receives(self) -> None:
        data = np.full(1 << 20, self.rank)
        if self.rank == 0:
            self.world.send(data, 1, wait=False)
            self.tell("sent")
        else:
            self.await_news("sent")
            self.world.recv(data, 0)
            same(data, 0)
            self.world.recv(data, 0, wait=False)
        self.world.close()
        self.assertRaisesRegex(ccl_rs.InvalidUsageError, "closed", self.world.barrier)


class Failures(World):
    @on_ranks(2)
    def test_bad_arguments_leave_the_communicator_working(self) -> None:
        world: Any = self.world
        three, four = np.ones(3), np.ones(4)
        cases: dict[str, Callable[[], object]] = {
            "root is -1": lambda: world.broadcast(three, -1),
            "peer is 2": lambda: world.send(three, 2),
            "tag is -1": lambda: world.send(three, 0, -1),
            "expected sum, prod": lambda: world.allreduce(three, "mean"),
            "band, which is not defined for float64": lambda: world.allreduce(three, "band"),
            "min, which is not defined for complex128": lambda: world.allreduce(three * 1j, "min"),
            "int64 cannot be premultiplied by 0.5": lambda: world.allreduce(
                np.array(1), ccl_rs.PremulSum(0.5)
            ),
            "op is of type ndarray": lambda: world.allreduce(three, np.zeros(())),
            "op is of type int": lambda: world.allreduce(three, 0),
            "premultiplied by 1152": lambda: world.allreduce(np.array(1), ccl_rs.PremulSum(2**60 + 1)),
            "moved, but not reduced": lambda: world.allreduce(three.astype(">f8")),
            "read-only": lambda: world.allreduce(b"abc"),
            "is read-only": lambda: world.allreduce(OnlyDLPack(np.frombuffer(b"ab", "u1"))),
            "one place in memory": lambda: world.allreduce(
                np.lib.stride_tricks.as_strided(three, (3,), (0,))
            ),
            "not in host memory": lambda: world.allreduce(on_gpu(three)),
            "Python objects": lambda: world.broadcast(np.array([None]), 0),
            "blocks of 3 elements, but would receive blocks of 2": lambda: world.allgather(three, four),
            "holds float64, but the recv buffer int64": lambda: world.allgather(three, np.ones(6, int)),
            "cannot share evenly": lambda: world.alltoall(three, three),
            "add up to 5, but the buffer has 4": lambda: world.allgatherv(three, four, [3, 2]),
            "count is negative": lambda: world.allgatherv(three, four, [5, -1]),
            "3 blocks, but there are 2 ranks": lambda: world.allgather(three, [three] * 3),
            "must be of equal length": lambda: world.alltoall([three, four], [three, four]),
            "count is 3, but recv_counts": lambda: world.allgatherv(three, four, [2, 2]),
            "needs a recv buffer": lambda: world.gather(three, None, self.rank),
            "timeout is -1": lambda: world.set_timeout(-1),
            "not a unique id": lambda: ccl_rs.Communicator.join("", 0, 1),
        }
        for message, call in cases.items():
            self.assertRaisesRegex(ccl_rs.InvalidArgumentError, message, call)
        self.assertRaisesRegex(TypeError, "but got float", world.allreduce, [1.0])
        self.check_works(world)

    @on_ranks(2)
    def test_a_mismatch(self) -> None:
        self.assertRaisesRegex(ccl_rs.MismatchError, "rank 1", self.world.allreduce, np.ones(1 + self.rank))

    @on_ranks(2)
    def test_a_mismatch_of_bitwise_operations(self) -> None:
        op: ccl_rs.Op = "bor" if self.rank else "band"
        self.assertRaisesRegex(
            ccl_rs.MismatchError, "band.*bor|bor.*band", self.world.allreduce, np.ones(1, int), op
        )

    @on_ranks(3, killed=[1])
    def test_survivors_shrink_and_split(self) -> None:
        if self.rank == 1:
            die()
        self.assertRaisesRegex(ccl_rs.PeerLostError, "rank 1", self.world.barrier)
        self.assertRaises(ccl_rs.PeerLostError, self.world.check)
        with self.world.shrink() as rest:
            self.assertEqual(rest.former_ranks, [0, 2])
            turned = rest.split(7, -rest.rank)
            assert turned
            self.assertEqual((turned.rank, rest.split(None)), (1 - rest.rank, None))
            self.check_works(turned)

    @on_ranks(2)
    def test_a_timeout(self) -> None:
        if self.rank == 0:
            self.world.set_timeout(0.2)
            self.assertRaisesRegex(ccl_rs.DeadlineError, "rank 1", self.world.barrier)
            self.tell("over")
        self.await_news("over")

    @on_ranks(2)
    def test_ctrl_c_in_a_call_and_in_joining(self) -> None:
        if self.rank == 0:
            for call in (self.world.barrier, lambda: ccl_rs.Communicator.join(ccl_rs.new_id(), 0, 2)):
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                self.assertRaises(KeyboardInterrupt, call)
            self.tell("interrupted")
        else:
            self.await_news("interrupted")
            self.assertRaisesRegex(ccl_rs.AbortedError, "rank 0", self.world.recv, np.ones(1), 0)

    @on_ranks(2)
    def test_a_forked_child_neither_uses_nor_harms_the_communicator(self) -> None:
        data = np.ones(1 << 20)
        if self.rank == 1:
            self.await_news("forked")
        request = self.world.allreduce(data, wait=False)
        if self.rank == 0:
            if (child := os.fork()) == 0:
                self.assertRaisesRegex(ccl_rs.InvalidUsageError, "forked", self.world.barrier)
                self.assertRaisesRegex(ccl_rs.InvalidUsageError, "forked", request.wait)
                self.world.abort()
                del self.world, request
                os._exit(0)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            self.tell("forked")
        wait_until(request.test)
        same(data, 2)


class Package(Case):
    def test_the_command_launches_ranks_without_numpy(self) -> None:
        program = """if True:
            import array, sys, ccl_rs
            with ccl_rs.Communicator.from_env() as world:
                data = array.array("i", [world.rank])
                world.allreduce(data)
            assert data[0] == 3 and "numpy" not in sys.modules
            sys.stdout.write("right ")
        """
        command = [str(Path(sys.executable).with_name("ccl")), "run", "-n", "3", "--", sys.executable, "-c"]
        ended = subprocess.run(
            [*command, program], capture_output=True, text=True, timeout=DEADLINE, check=False
        )
        self.assertEqual((ended.returncode, ended.stdout, ended.stderr), (0, "right " * 3, ""))

    def test_it_is_typed_and_has_the_version_of_its_core(self) -> None:
        self.assertEqual(metadata.version("ccl-rs"), ccl_rs.__version__)
        self.assertLessEqual({"py.typed", "_core.pyi", "_core.abi3.so"}, set(os.listdir(ccl_rs.__path__[0])))
