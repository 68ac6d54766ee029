"""Turn the way a block ended into its result."""

from __future__ import annotations

import asyncio
import traceback
from pathlib import Path

from taskbell_client.early_exit import UnknownError
from taskbell_client.masking import clipped
from taskbell_client.transport import Json


class Cancelled(Exception):
    """Someone cancelled the work, or it ran past its timeout. `status` says which."""

    def __init__(self, status: str) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return f"Taskbell has ended this work as {self.status}."


class Unavailable(ConnectionError):
    """What was needed of the service cannot be had: the state of a flow with a key, or a way to ask a question."""


def result_of(error: BaseException | None) -> Json:
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return {"status": "succeeded"}
    if isinstance(error, Cancelled):
        return {"status": "timed_out" if error.status == "timed_out" else "cancelled"}
    if isinstance(error, GeneratorExit):
        return {"status": "succeeded", "summary": "It stopped early, since the loop over its generator was left."}
    if isinstance(error, (KeyboardInterrupt, asyncio.CancelledError)):
        return {"status": "cancelled", "error": f"It was interrupted by {type(error).__name__}."}
    lines = [str(error)] if isinstance(error, UnknownError) else traceback.format_exception_only(type(error), error)
    what = "".join(lines).strip()
    where = [
        f"at {Path(frame.filename).name}:{frame.lineno}, in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)[-1:]
    ]
    return {"status": "failed", "error": "\n".join((clipped(what), *where))}
