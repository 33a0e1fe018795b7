"""PyTorch's own suite, `distributed_test`, on this backend. It takes unittest's arguments.

The suite chooses its tests by the backend's name when it is imported, and would give an unknown one few. So it is
imported as Gloo and as MPI, and this backend gets every test that either would run.
"""

import importlib
import multiprocessing
import os
import unittest
from typing import Any

from torch.testing._internal import common_distributed


class PassesForGloo(str):
    """Some tests ask for the name again as they run, and have no branch for an unknown one."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in ("ccl", "gloo")


# MPI runs these at any size, and the others only with 8 ranks.
common_distributed.skip_if_small_worldsize = lambda test: test
os.environ.update(BACKEND="mpi", WORLD_SIZE="4")
suite: Any = importlib.import_module("torch.testing._internal.distributed.distributed_test")
FOR_MPI = {
    name: test
    for name, test in vars(suite.DistributedTest._DistTestBase).items()
    if name.startswith("test_") and not getattr(test, "__unittest_skip__", False)
}
os.environ["BACKEND"] = "gloo"
importlib.reload(suite)
os.environ["BACKEND"] = suite.BACKEND = PassesForGloo("ccl")
for feature in ("ddp", "subgroup", "plugin"):
    common_distributed.DistTestCases.backend_feature[feature].add("ccl")


class Upstream(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        # PyTorch spawns them, and then each spends seconds on imports.
        self._start_processes(multiprocessing.get_context("fork").Process)


for name, test in FOR_MPI.items():
    if getattr(getattr(Upstream, name), "__unittest_skip__", False):
        setattr(Upstream, name, test)

if __name__ == "__main__":
    unittest.main(defaultTest="Upstream")
