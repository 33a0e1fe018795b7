"""Messages, futures, groups, and the ways in which a call or a group ends."""

import os
import signal
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from forked import die, on_ranks, wait_until
from torch.distributed.distributed_c10d import _abort_process_group
from torch_case import HAS_BACKENDS, TorchCase, assert_same

BRIEFLY = timedelta(milliseconds=200)


class Messages(TorchCase):
    @on_ranks(3)
    def test_tags_and_any_source(self) -> None:
        if self.rank:
            for work in [dist.isend(torch.tensor(10 * self.rank + tag), 0, tag=tag) for tag in (0, 1, 2)]:
                work.wait()
            return
        value = torch.tensor(0)
        for tag in (2, 0):
            found = {dist.recv(value, tag=tag): value.item() for _ in range(2)}
            self.assertEqual(found, {1: 10 + tag, 2: 20 + tag})
        self.assertEqual(
            [(dist.recv(value, peer, tag=1), value.item()) for peer in (2, 1)], [(2, 21), (1, 11)]
        )

    @on_ranks(3)
    def test_a_batch_around_a_ring(self) -> None:
        after, before = (self.rank + 1) % 3, (self.rank - 1) % 3
        sent = [torch.full((count,), self.rank) for count in (1, 1 << 21, 0, 5)]
        received = [torch.zeros(len(it), 2, dtype=it.dtype)[:, 0] for it in sent]
        batch = [dist.P2POp(dist.isend, it, after) for it in sent]
        for work in dist.batch_isend_irecv(batch + [dist.P2POp(dist.irecv, it, before) for it in received]):
            work.wait()
        assert_same(received, [torch.full_like(it, before) for it in sent])

    @on_ranks(2)
    def test_a_receive_that_waits_holds_up_nothing(self) -> None:
        work = dist.irecv(value := torch.zeros(1), 1 - self.rank, tag=5)
        future = work.get_future()
        self.assertFalse(work.is_completed())
        self.assertEqual(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item(), 2)
        dist.send(torch.ones(1), 1 - self.rank, tag=5)
        wait_until(future.done)
        self.assertEqual((work.is_completed(), value.item()), (True, 1))
        dist.irecv(value, 1 - self.rank, tag=6)


class Futures(TorchCase):
    @on_ranks(2)
    def test_they_complete_with_nobody_waiting(self) -> None:
        if self.rank == 1:
            self.await_news("started")
        futures = [dist.all_reduce(torch.full((1 << 18,), n), async_op=True).get_future() for n in range(8)]
        if self.rank == 0:
            self.assertFalse(futures[0].done())
            self.tell("started")
        wait_until(futures[-1].then(lambda _: None).done)
        self.assertEqual([it[0][-1].item() for it in torch.futures.wait_all(futures)], list(range(0, 16, 2)))

    @on_ranks(2)
    def test_the_calls_of_a_callback_come_before_later_ones(self) -> None:
        def again(future: Any) -> Any:
            return dist.all_reduce(future.value()[0].repeat(2), async_op=True).get_future().wait()

        # Rank 1 finds the call finished, and so runs the callbacks at once. Rank 0 doesn't.
        if self.rank == 1:
            self.await_news("started")
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).then(again)
        self.tell("started")
        self.check_works()
        self.assertEqual(future.wait()[0].tolist(), [8] * 4)

    @on_ranks(2)
    def test_a_callback_that_is_due_blocks_no_asynchronous_call(self) -> None:
        if self.rank == 1:
            self.await_news("started")
        first, second, third = torch.ones(1), torch.ones(2), torch.ones(3)
        works = [dist.all_reduce(first, async_op=True)]
        works[0].get_future().then(lambda _: dist.all_reduce(first))
        works += [dist.all_reduce(it, async_op=True) for it in (second, third)]
        if self.rank == 0:
            self.assertFalse(works[1].is_completed())
            self.tell("started")
        wait_until(works[2].get_future().done)
        self.assertEqual(torch.cat([first, second, third]).tolist(), [4, 2, 2, 2, 2, 2])

    @on_ranks(2)
    def test_what_has_ended_has_all_its_effects(self) -> None:
        for turn in range(20):
            if self.rank == turn % 2:
                threading.Event().wait(0.003)
            work = dist.all_reduce(mean := torch.ones(1), async_op=True)
            work.get_future().then(lambda future: future.value()[0].div_(2))
            work.wait()
            self.assertEqual(mean.item(), 1)
            # A short list goes through a copy.
            work = dist.all_gather(rows := [torch.zeros(1), torch.zeros(1)], mean, async_op=True)
            dist.barrier(async_op=True).wait() if turn % 4 < 2 else dist.barrier()
            self.assertEqual(torch.cat(rows).tolist(), [1, 1])

    @on_ranks(1)
    def test_ctrl_c_in_a_callback(self) -> None:
        future = dist.barrier(async_op=True).get_future()
        for attach in (future.then, future.add_done_callback):
            self.assertRaises(KeyboardInterrupt, attach, lambda _: signal.raise_signal(signal.SIGINT))

    @on_ranks(2)
    def test_a_call_keeps_the_memory_of_a_tensor_that_is_given_other(self) -> None:
        if self.rank == 1:
            self.await_news("swapped")
        work = dist.all_reduce(data := torch.ones(1 << 24), async_op=True)
        if self.rank == 0:
            data.data = torch.full((1,), 2.0)
            self.tell("swapped")
        work.wait()
        self.assertEqual((data.min().item(), data.max().item()), (2, 2))

    @on_ranks(2, killed=[1])
    def test_a_failure_reaches_callbacks(self) -> None:
        if self.rank == 1:
            self.await_news("started")
            die()
        work = dist.all_reduce(torch.ones(1), async_op=True)
        chained = work.get_future().then(lambda future: future.value())
        self.tell("started")
        for waitable in (chained, work.get_future(), work):
            self.assertRaisesRegex(RuntimeError, "rank 1", waitable.wait)
        self.assertEqual((work.is_completed(), work.is_success()), (True, False))


class Groups(TorchCase):
    @on_ranks(3)
    def test_a_group_needs_only_its_ranks_and_fails_alone(self) -> None:
        pair = dist.new_group([1, 2], use_local_synchronization=True) if self.rank else None
        if self.rank == 0:
            self.await_news("used")
        else:
            self.check_works(pair)
            self.tell("used")
        if self.rank == 2:
            _abort_process_group(pair)
        if self.rank == 1:
            self.assertRaisesRegex(dist.DistBackendError, "rank 1 aborted.*global rank 2", dist.barrier, pair)
        self.check_works()

    @on_ranks(2)
    def test_groups_leave_nothing_behind(self) -> None:
        def cycle() -> tuple[int, int]:
            self.check_works(group := dist.new_group())
            dist.all_reduce(torch.ones(1 << 20), group=group, async_op=True).get_future().wait()
            dist.destroy_process_group(group)
            return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

        early, late = [cycle() for _ in range(5)], [cycle() for _ in range(20)]
        for kind in (0, 1):
            self.assertLessEqual(min(it[kind] for it in late[-5:]), max(it[kind] for it in early))

    @on_ranks(3)
    def test_a_store_may_be_used_again(self) -> None:
        for late in range(3):
            dist.destroy_process_group()
            if self.rank == late:
                threading.Event().wait(0.05)
            self.init()
            self.check_works()

    @on_ranks(1)
    def test_one_rank_and_the_default_backend(self) -> None:
        self.check_works()
        self.assertEqual((dist.get_backend(), dist.group.WORLD.name()), ("ccl", "ccl"))
        self.assertEqual(dist.get_default_backend_for_device("cpu"), "gloo")
        self.assertEqual(dist.get_default_backend_for_device("cuda"), "nccl")
        self.assertEqual(dist.distributed_c10d._get_object_coll_device(), "cpu")

    @on_ranks(2)
    def test_a_backend_for_each_device(self) -> None:
        self.check_works(dist.new_group(backend="cpu:ccl"))
        self.check_works(mixed := dist.new_group(backend="cpu:ccl,cuda:gloo"))
        self.assertEqual(mixed._get_backend(torch.device("cuda")).name(), "gloo" if HAS_BACKENDS else "ccl")


class Endings(TorchCase):
    def while_rank_1_is_away(self, *calls: Callable[[Any], None], **arguments: Any) -> None:
        """Runs each on rank 0, with a group of its own."""
        groups = [dist.new_group(**arguments) for _ in calls]
        if self.rank == 0:
            for call, group in zip(calls, groups):
                call(group)
            self.tell("over")
        self.await_news("over")

    @on_ranks(2)
    def test_timeouts(self) -> None:
        def of_group(group: Any) -> None:
            group.set_timeout(BRIEFLY)
            self.assertRaisesRegex(dist.DistBackendError, "rank 1", self.check_works, group)

        def of_call(group: Any) -> None:
            self.assertRaisesRegex(RuntimeError, "waited 0.2s for barrier", group.barrier(BRIEFLY).wait)

        def of_monitored_barrier(group: Any) -> None:
            self.assertRaisesRegex(RuntimeError, "rank 1", group.monitored_barrier, BRIEFLY)

        def of_zero(group: Any) -> None:
            self.assertRaisesRegex(RuntimeError, "rank 1", group.monitored_barrier, timedelta(0))

        self.while_rank_1_is_away(of_group, of_call, of_monitored_barrier, of_zero)
        if self.rank == 1:
            self.await_news("waited")
        work = dist.barrier(async_op=True)
        if self.rank == 0:
            self.assertRaisesRegex(RuntimeError, "timeout has passed", work.wait, BRIEFLY)
            self.tell("waited")
        self.assertTrue(work.wait())

    @on_ranks(2)
    def test_joining_has_a_timeout_and_names_who_is_missing(self) -> None:
        dist.destroy_process_group()
        if self.rank == 1:
            self.await_news("gave up")
        self.assertRaisesRegex(dist.DistBackendError, f"rank {1 - self.rank}", self.init, timeout=BRIEFLY)
        self.tell("gave up")

    @on_ranks(2)
    def test_ctrl_c_and_abort_from_threads_that_need_the_gil(self) -> None:
        def interrupted(call: Callable[[Any], object]) -> Callable[[Any], None]:
            def check(group: Any) -> None:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                self.assertRaises(KeyboardInterrupt, call, group)

            return check

        def aborted(group: Any) -> None:
            threading.Timer(0.1, group.abort).start()
            self.assertRaisesRegex(dist.DistBackendError, "rank 0 aborted", self.check_works, group)

        self.while_rank_1_is_away(
            interrupted(self.check_works),
            interrupted(lambda group: dist.recv(torch.ones(1), 1, group)),
            interrupted(lambda group: dist.barrier(group, async_op=True).get_future().wait()),
            interrupted(lambda group: dist.barrier(group, async_op=True).get_future().then(id).wait()),
            interrupted(lambda _: dist.new_group()),
            aborted,
        )

    @on_ranks(2)
    def test_a_monitored_barrier_goes_back_to_the_shorter_timeout(self) -> None:
        group = dist.new_group()
        os.environ["CCL_TIMEOUT"] = "0.2"
        group.monitored_barrier(timedelta(seconds=60))
        if self.rank == 0:
            self.assertRaisesRegex(dist.DistBackendError, "timeout has passed", dist.barrier, group)
            self.tell("over")
        self.await_news("over")

    @on_ranks(2)
    def test_destroying_on_the_way_out_of_an_exception_waits_for_no_send(self) -> None:
        if self.rank == 1:
            self.assertRaisesRegex(dist.DistBackendError, "rank 0", dist.barrier)
            return
        with self.assertRaises(KeyError):
            try:
                dist.isend(torch.ones(1 << 22), 1)
                raise KeyError
            finally:
                dist.destroy_process_group()

    @on_ranks(3)
    def test_leaving_with_an_open_receive_fails_no_other_rank(self) -> None:
        value = torch.tensor(self.rank)
        if self.rank == 0:
            work = dist.irecv(value, tag=9)
            dist.destroy_process_group()
            self.assertRaisesRegex(dist.DistBackendError, "rank 0 has left", work.wait)
            self.tell("left")
        elif self.rank == 1:
            self.await_news("left")
            threading.Event().wait(0.3)
            dist.send(value, 2)
        else:
            self.assertEqual((dist.recv(value), value.item()), (1, 1))
        self.assertNotIn("aborted", (self.folder / f"{self.rank}.log").read_text())

    @on_ranks(2)
    def test_a_mismatch_is_an_error(self) -> None:
        self.assertRaisesRegex(dist.DistBackendError, "rank 1", dist.all_reduce, torch.ones(1 + self.rank))

    @on_ranks(3, killed=[1])
    def test_shrinking_after_a_death(self) -> None:
        self.check_works()
        if self.rank == 1:
            die()
        self.assertRaisesRegex(dist.DistBackendError, "rank 1", dist.barrier)
        if not HAS_BACKENDS:
            self.assertRaisesRegex(TypeError, "shrink", dist.shrink_group, [1])
            return
        dist.shrink_group([1])
        self.assertEqual((dist.get_rank(), dist.get_world_size()), (self.rank // 2, 2))
        self.check_works()
        self.assertEqual(dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0].item(), 2)
