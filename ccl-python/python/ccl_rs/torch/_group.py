"""The objects that PyTorch gets for a group.

It is a subclass of `ProcessGroup` wherever that can be. Python then calls it directly, and gets its `Work`
unwrapped: the wrapper that C++ puts around one knows neither whether it has ended nor who sent a message.

From 2.14, Python may subclass `Backend` too. Such a backend stands behind the group, for PyTorch's dispatcher
and for shrinking, and stands alone where other devices have other backends.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch._C._distributed_c10d import Backend, ProcessGroup

from ._collectives import Collectives
from ._member import Member
from ._untraced import untraced

_DEVICES = (torch.device("cpu"), torch.device("cuda"))


@untraced
class BackendCCL(Collectives, Backend):
    supports_shrinking = True
    # PyTorch's own properties for these would call themselves without end.
    supports_coalescing = supports_splitting = supports_time_estimate = False
    supports_reconfigure = supports_window = supports_abort_hooks = _supports_time_estimate = False

    @property
    def options(self) -> Backend.Options:
        return Backend.Options("ccl", self._member.timeout)

    def __init__(self, member: Member, group: ProcessGroup | None = None) -> None:
        Backend.__init__(self, member.core.rank, member.core.size)
        self._bind(member)
        self._group: Any = None if group is None else weakref.proxy(group)

    def shrink(self, ranks_to_exclude: list[int], _flags: int = 0, _options: object = None) -> BackendCCL:
        rest = BackendCCL(self._member.shrink(ranks_to_exclude))
        # PyTorch lets the new group take tensors of only one device: that which the old is bound to, or the CPU.
        if self._group is not None and self._member.gpu.device is not None:
            self._group.bound_device_id = self._member.gpu.device
        return rest


@untraced
class ProcessGroupCCL(Collectives, ProcessGroup):
    def __init__(self, member: Member, store: Any) -> None:
        ProcessGroup.__init__(self, member.core.rank, member.core.size)
        self._bind(member)
        self._store = store

    def get_group_store(self) -> Any:
        return self._store


@untraced
class _WithBackend(ProcessGroupCCL):
    def __init__(self, member: Member, store: Any) -> None:
        super().__init__(member, store)
        self._backend = BackendCCL(member, self)
        for device in _DEVICES:
            self._register_backend(device, ProcessGroup.BackendType.CUSTOM, self._backend)
        self._set_default_backend(ProcessGroup.BackendType.CUSTOM)


@untraced
class _WithoutBackend(ProcessGroupCCL):
    """It answers for itself what a group would ask its backend."""

    supports_coalescing = supports_shrinking = supports_splitting = supports_time_estimate = False
    _device_types = _DEVICES
    _name = _description = ""

    def _get_backend(self, device: torch.device) -> _WithoutBackend:
        if torch.device(device.type) not in _DEVICES:
            raise RuntimeError(f"No backend type associated with device type {device.type}")
        return self

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def create(options: Any) -> ProcessGroupCCL | BackendCCL:
    member = Member.join(options)
    if torch.__version__ < "2.14":
        return _WithoutBackend(member, options.store)
    # A group is named after the backend of its accelerator, if it has one.
    if options.process_group.name() != "custom":
        return BackendCCL(member)
    return _WithBackend(member, options.store)
