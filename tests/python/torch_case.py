"""Ranks that have joined PyTorch's default group. Nothing here imports the backend: PyTorch must find it."""

from typing import Any

import torch
import torch.distributed as dist
from forked import Case

HAS_BACKENDS = torch.__version__ >= "2.14"
"""Whether PyTorch lets Python subclass `Backend`."""


class TorchCase(Case):
    def join(self) -> None:
        self.init()

    def init(self, backend: str = "ccl", **arguments: Any) -> None:
        store = dist.FileStore(str(self.folder / "store"), -1)
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, **arguments)

    def leave(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()

    def check_works(self, group: Any = None) -> None:
        ones = torch.ones(3)
        dist.all_reduce(ones, group=group)
        self.assertEqual(ones.tolist(), [dist.get_world_size(group)] * 3)


def assert_same(found: Any, expected: Any, what: object = "") -> None:
    torch.testing.assert_close(found, expected, rtol=0, atol=0, msg=lambda message: f"{what}: {message}")
