"""CUDA tensors, on a simulated GPU."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
from datetime import timedelta
from pathlib import Path

import ddp
import simulated_cuda
import torch
import torch.distributed as dist
from forked import DEADLINE, Case, die, on_ranks, wait_until
from torch_case import HAS_BACKENDS, TorchCase, assert_same

BRIEFLY = timedelta(milliseconds=200)


class CudaCase(TorchCase):
    def join(self) -> None:
        simulated_cuda.install()
        self.init()

    def joined_group(self) -> dist.ProcessGroup:
        self.check_works(group := dist.new_group())
        return group


class WithoutCuda(Case):
    @on_ranks(1)
    def test_the_driver_is_not_loaded(self) -> None:
        def is_loaded() -> bool:
            return "simulated_cuda.so" in Path("/proc/self/maps").read_text()

        before = is_loaded()
        dist.init_process_group("ccl", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(1), async_op=True).wait()
        dist.group.WORLD.barrier().wait()
        dist.destroy_process_group()
        self.assertEqual(is_loaded(), before)


class AsOnHardware(CudaCase):
    @on_ranks(2)
    def test_the_checks_for_a_real_gpu(self) -> None:
        ddp.GPU = torch.device("cpu")
        for check in [*ddp.COMMON, *ddp.ONLY_CCL, ddp.check_destroying]:
            check(self.rank)
        self.assertFalse(dist.is_initialized())


class Calls(CudaCase):
    @on_ranks(3)
    def test_the_host_waits_for_no_call(self) -> None:
        self.check_works()
        first, second = torch.ones(5), torch.ones(1 << 16)
        if self.rank:
            self.await_news("enqueued")
        dist.all_reduce(first)
        work = dist.all_reduce(second, async_op=True)
        if self.rank == 0:
            self.assertRaisesRegex(dist.DistBackendError, "waited 0.2s", work.wait, BRIEFLY)
            self.assertTrue(work.wait())
            self.assertFalse(work.is_completed())
            self.tell("enqueued")
        wait_until(work.is_completed)
        assert_same([first, second], [torch.full_like(it, 3) for it in (first, second)])

    @on_ranks(2)
    def test_the_allocator_hears_of_all_that_the_side_stream_uses(self) -> None:
        own, found = torch.ones(3), [torch.zeros(3), torch.zeros(6)[::2]]
        dist.all_gather(found, own)
        self.assertEqual(simulated_cuda.recorded, [])
        dist.all_gather(found, own, async_op=True).wait()
        tensors, streams = zip(*simulated_cuda.recorded)
        self.assertEqual([id(it) for it in tensors[:-1]], [id(it) for it in (own, *found)])
        assert_same(tensors[-1], torch.ones(6))
        self.assertNotIn(torch.cuda.current_stream(), streams)

    @on_ranks(2)
    def test_copies_are_unseen_by_autograd_and_may_overlap(self) -> None:
        weight = torch.nn.Parameter(torch.ones(3, 2).t())
        with torch.inference_mode():
            inferred = torch.ones(4)[::2]
        for data in (weight, inferred):
            dist.all_reduce(data)
            assert_same(data.detach(), torch.full(data.shape, 2.0))
        self.assertEqual(weight._version, 0)
        data = torch.arange(4) + 10 * self.rank
        dist.all_gather_into_tensor(data, data[1:3])
        assert_same(data, torch.tensor([1, 2, 11, 12]))

    @on_ranks(2)
    def test_the_calls_of_a_host_callback_come_first(self) -> None:
        self.check_works()
        if self.rank == 1:
            self.await_news("started")
        first, second = torch.ones(1), torch.ones(2)
        future = dist.all_reduce(torch.ones(1, device="cpu"), async_op=True).get_future()
        future.then(lambda _: dist.all_reduce(first))
        self.tell("started")
        dist.all_reduce(second, async_op=True).wait()
        assert_same(torch.cat([first, second]), torch.full((3,), 2.0))

    @on_ranks(2)
    def test_what_is_refused_joins_nobody(self) -> None:
        ones = torch.ones(3)
        if self.rank == 0:
            self.assertRaisesRegex(ValueError, "root is 2", dist.broadcast, ones, group_src=2)
            self.assertRaisesRegex(ValueError, "one place in memory", dist.all_reduce, ones.expand(2, 3))
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                self.assertRaisesRegex(RuntimeError, "cannot be captured", dist.all_reduce, ones)
        dist.barrier()
        self.check_works()

    @on_ranks(2)
    def test_a_group_has_one_gpu(self) -> None:
        self.check_works()
        own, other = torch.ones(2), torch.ones(2)
        other.gpu = 1
        self.assertRaisesRegex(
            ValueError, "on GPU 1, but the group's first was on GPU 0", dist.all_reduce, other
        )
        self.assertRaisesRegex(ValueError, "another is on GPU 1", dist.all_reduce_coalesced, [own, other])
        self.check_works()
        # Where a rank cannot open its own, no other waits for it.
        group, expected = dist.new_group(), ["rank 1", "device is 1"][self.rank]
        self.assertRaisesRegex(Exception, expected, dist.all_reduce, [own, other][self.rank], group=group)


class Endings(CudaCase):
    @on_ranks(2)
    def test_what_releases_a_call_that_waits(self) -> None:
        timed, timed_once, aborted, interrupted, left = groups = [self.joined_group() for _ in range(5)]
        if self.rank == 1:
            self.await_news("over")
            for group in groups:
                group.abort()
            return
        ones = torch.ones(1)
        works = [dist.all_reduce(ones, group=group, async_op=True) for group in groups]
        timed.set_timeout(BRIEFLY)
        self.assertRaisesRegex(dist.DistBackendError, "timeout.*rank 1", dist.barrier, timed)
        self.assertRaisesRegex(dist.DistBackendError, "timeout.*rank 1", timed_once.barrier, BRIEFLY)
        aborted.abort()
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        self.assertRaises(KeyboardInterrupt, dist.barrier, interrupted)
        self.assertTrue(works[-1].is_success())
        self.tell("over")
        self.assertRaisesRegex(dist.DistBackendError, "rank 1 aborted", dist.destroy_process_group, left)
        for work in works:
            wait_until(work.is_completed)
            self.assertFalse(work.is_success())
            self.assertRaises(dist.DistBackendError, work.wait)
            self.assertRaises(dist.DistBackendError, work.get_future)

    @on_ranks(2)
    def test_a_call_that_has_failed_is_not_sent_on(self) -> None:
        dist.all_reduce(data := torch.ones(1 + self.rank))
        self.assertRaisesRegex(dist.DistBackendError, "differ", dist.send, data, 1 - self.rank)

    @on_ranks(2, killed=[1])
    def test_a_rank_that_dies_after_its_calls_fails_none(self) -> None:
        work = dist.all_reduce(data := torch.ones(1), async_op=True)
        if self.rank == 1:
            self.await_news("ended")
            die()
        wait_until(work.is_completed)
        self.tell("ended")
        threading.Event().wait(0.3)
        work.wait()
        dist.destroy_process_group()
        self.assertEqual(data.item(), 2)

    @on_ranks(2)
    def test_a_forked_child_gets_an_error(self) -> None:
        self.check_works()
        ones = torch.ones(1)
        work = dist.all_reduce(torch.ones(1), async_op=True)
        if (child := os.fork()) == 0:
            try:
                self.assertRaisesRegex(dist.DistBackendError, "fork", dist.barrier)
                self.assertFalse(work.is_success())
                dist.destroy_process_group()
                os._exit(0)
            finally:
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        dist.all_reduce(ones)
        self.assertEqual(ones.item(), 2)

    @on_ranks(3, killed=[1])
    def test_shrinking_after_a_death(self) -> None:
        self.check_works()
        dist.barrier()
        if self.rank == 1:
            self.await_news("enqueued 0")
            self.await_news("enqueued 2")
            die()
        dist.all_reduce(torch.ones(1))
        self.tell(f"enqueued {self.rank}")
        self.assertRaisesRegex(dist.DistBackendError, "rank 1", dist.barrier)
        if HAS_BACKENDS:
            # The dispatcher knows where these tensors really are.
            backend = dist.shrink_group([1])._get_backend(torch.device("cuda"))
            backend.allreduce(ones := torch.ones(1)).wait()
            self.assertEqual(ones.item(), 2)


EXITING = """
import os, time, torch, torch.distributed as dist, simulated_cuda

simulated_cuda.install()
dist.init_process_group("ccl", os.environ["INIT"], rank=(rank := int(os.environ["RANK"])), world_size=2)
groups, data = [dist.new_group(), dist.new_group(), None], [torch.ones(1) for _ in range(3)]
for group in groups:
    dist.all_reduce(data[0], group=group)
dist.barrier()
# This one can never end.
dist.all_reduce(data[1], group=groups[rank], async_op=True)
time.sleep(rank)
dist.all_reduce(data[2])
if rank == 1:
    print(data[2].item())
"""


class Programs(unittest.TestCase):
    def test_an_exit_waits_for_the_last_calls_but_not_for_ever(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            variables = [os.environ | {"INIT": f"file://{folder}/store", "RANK": rank} for rank in "01"]
            command, pipe = [sys.executable, "-c", EXITING], subprocess.PIPE
            ranks = [
                subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, text=True) for env in variables
            ]
            outputs, errors = zip(*(rank.communicate(timeout=DEADLINE) for rank in ranks))
        self.assertEqual(([rank.returncode for rank in ranks], outputs), ([0, 0], ("", "2.0\n")), errors)
        self.assertNotIn("Traceback", "".join(errors))
