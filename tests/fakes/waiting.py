"""Waiting for a condition, instead of for a time."""

import asyncio
import inspect
import time


async def until(condition, timeout=20):
    """Return the first truthy value of `condition`, which may be sync or async."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"at {code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            raise TimeoutError(f"the condition {where} was still false after {timeout} s")
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.05)
