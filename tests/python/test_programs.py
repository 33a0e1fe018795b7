"""Whole programs, from `torchrun` to the interpreter's exit."""

import os
import subprocess
import sys
import tempfile
import unittest

from forked import DEADLINE

PROGRAM = """
import os, sys, torch, torch.distributed as dist

assert "ccl_rs" not in sys.modules
dist.init_process_group("ccl")
dist.all_reduce(total := torch.ones(1))
if (child := os.fork()) == 0:
    sys.exit()
assert os.waitpid(child, 0)[1] == 0

# It exits with no destroy_process_group, and with calls and futures that can never end.
groups = [dist.new_group(), dist.new_group()]
dist.all_reduce(torch.ones(1 << 20), group=groups[dist.get_rank()], async_op=True).get_future().then(id)
dist.irecv(torch.ones(1), 1 - dist.get_rank(), tag=1).get_future()
dist.barrier()
sys.stdout.write(f"{total.item()} ")
"""

FAILING = """
import os, torch, torch.distributed as dist

dist.init_process_group("ccl", os.environ["INIT"], rank=int(os.environ["RANK"]), world_size=2)
dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future().wait()
assert dist.get_rank() == 0, "the program's own fault"
dist.barrier()
"""


class Programs(unittest.TestCase):
    def test_under_torchrun_it_needs_no_import_and_exits_cleanly(self) -> None:
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=localhost"]
        command = [*launcher, "--nproc-per-node=2", "--no-python", sys.executable, "-c", PROGRAM]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, check=False)
        self.assertEqual((ended.returncode, ended.stdout), (0, "2.0 2.0 "), ended.stderr)
        self.assertNotIn("Traceback", ended.stderr)

    def test_an_exception_on_one_rank_ends_both_with_no_launcher_to_kill_them(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            variables = [os.environ | {"INIT": f"file://{folder}/store", "RANK": rank} for rank in "01"]
            command = [sys.executable, "-c", FAILING]
            ranks = [
                subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) for env in variables
            ]
            errors = [rank.communicate(timeout=DEADLINE)[1] for rank in ranks]
        self.assertEqual([rank.returncode for rank in ranks], [1, 1], errors)
        self.assertRegex(errors[0].splitlines()[-1], "DistBackendError: ccl: rank 1")
        self.assertIn("the program's own fault", errors[1].splitlines()[-1])
