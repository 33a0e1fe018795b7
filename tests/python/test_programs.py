"""Whole programs, from `torchrun` to the interpreter's exit."""

import subprocess
import sys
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


class Torchrun(unittest.TestCase):
    def test_a_program_needs_no_import_and_exits_cleanly(self) -> None:
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=localhost"]
        command = [*launcher, "--nproc-per-node=2", "--no-python", sys.executable, "-c", PROGRAM]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, check=False)
        self.assertEqual((ended.returncode, ended.stdout), (0, "2.0 2.0 "), ended.stderr)
        self.assertNotIn("Traceback", ended.stderr)
