"""Marking parts of a program in its trace."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from . import _core

Function = TypeVar("Function", bound=Callable[..., Any])


class trace_range:
    """Marks a `with` block, or each call of a function that it decorates, if `CCL_TRACE` is set."""

    __slots__ = ("_name", "_started")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a range's name must be a str, but it is a {type(name).__name__}")
        self._name = name
        self._started: list[_core.Range] = []

    def __enter__(self) -> None:
        self._started.append(_core.Range(self._name))

    def __exit__(self, *_: object) -> None:
        self._started.pop().end()

    def __call__(self, function: Function) -> Function:
        """A coroutine or a generator is marked from its first step to its last."""

        # Calls may overlap without nesting, so each has a range of its own.
        def call(*arguments: Any, **named: Any) -> Any:
            with trace_range(self._name):
                return function(*arguments, **named)

        async def coroutine(*arguments: Any, **named: Any) -> Any:
            with trace_range(self._name):
                return await function(*arguments, **named)

        def generator(*arguments: Any, **named: Any) -> Any:
            with trace_range(self._name):
                return (yield from function(*arguments, **named))

        marked: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            marked = coroutine
        elif inspect.isgeneratorfunction(function):
            marked = generator
        elif inspect.isasyncgenfunction(function):
            raise TypeError("an asynchronous generator cannot be decorated: use `with` inside it")
        return cast(Function, functools.wraps(function)(marked))
