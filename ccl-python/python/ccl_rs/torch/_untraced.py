"""Keeping `torch.compile` out of the backend, which it would otherwise take for the user's code."""

from types import FunctionType
from typing import Any, TypeVar

from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

Class = TypeVar("Class", bound=type)


def untraced(cls: Class) -> Class:
    """Does for each method what `torch.compiler.disable` does, without its import and its cost in every call."""
    methods: list[Any] = [it for it in vars(cls).values() if isinstance(it, FunctionType)]
    for method in methods:
        method._torchdynamo_disable = True
        set_code_exec_strategy(method.__code__, _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    return cls
