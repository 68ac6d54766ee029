"""One run of an account: its tasks, the health that it reports, and the pauses between reconnections."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from adapters.calls import CallGuard, TokenRefused, with_retries
from adapters.contract import ConnectError, Failure, Host, SendError
from ledger.addresses import Address
from taskbell_client.backoff import backoff

log = logging.getLogger(__name__)

T = TypeVar("T")

ACK_SECONDS = 1.5  # Half of what Slack and Discord allow, since the network takes its share.
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 5
_STEADY_SECONDS = 30
_LONGEST_HOLD_SECONDS = 3600
_LONGEST_REDELIVERY_SECONDS = 2 * 24 * 3600


class Connection:
    def __init__(self, name: str, host: Host, guard: CallGuard) -> None:
        self.name = name
        self.host = host
        self._guard = guard
        self._tasks: set[asyncio.Task[Any]] = set()
        self._receiving_since: float | None = None
        self._trouble: str | None = None
        self._failures = 0

    @property
    def is_receiving(self) -> bool:
        return self._receiving_since is not None

    async def serve(self, main: Coroutine[Any, Any, None]) -> None:
        """Run `main` until it fails or any call finds the token refused, then end every task."""
        refusals: asyncio.Queue[TokenRefused] = asyncio.Queue()
        self._guard.on_refusal = refusals.put_nowait
        serving, refused = asyncio.create_task(main), asyncio.create_task(refusals.get())
        try:
            await asyncio.wait([serving, refused], return_when=asyncio.FIRST_COMPLETED)
            if refused.done():
                raise refused.result()
            serving.result()
        except SendError as error:
            raise ConnectError(str(error), needs_fix=isinstance(error, TokenRefused)) from None
        finally:
            self._guard.on_refusal = None
            self._tasks |= {serving, refused}
            while unfinished := list(self._tasks):
                for task in unfinished:
                    task.cancel()
                await asyncio.gather(*unfinished, return_exceptions=True)
                self._tasks.difference_update(unfinished)

    def start(self, work: Coroutine[Any, Any, T], purpose: str = "answer a command") -> asyncio.Task[T]:
        """Run `work` beside the receiving loop. If it fails, that is only logged."""
        task = asyncio.create_task(work, name=purpose)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            reason = error if isinstance(error, SendError) else repr(error)
            log.warning("%s: could not %s: %s", self.name, task.get_name(), reason)

    async def answer(self, place: Address, post: Callable[[], Awaitable[object]]) -> None:
        """Post an answer at the chat's pace, and again after a rate limit."""

        async def attempt() -> None:
            async with self.host.paced(place):
                await post()

        await with_retries(attempt, _LONGEST_HOLD_SECONDS)

    async def answer_unless_refused(self, place: Address, post: Callable[[], Awaitable[object]]) -> bool:
        """Post an answer. False means that it was refused for good, so posting it another way is no duplicate."""
        try:
            await self.answer(place, post)
        except SendError as error:
            if error.failure is not Failure.PERMANENT:
                raise
            return False
        return True

    def receiving(self, bot_name: str) -> None:
        if not self.is_receiving:
            self._receiving_since, self._trouble = time.monotonic(), None
            self.host.ready(bot_name)

    async def lost(self, error: SendError) -> None:
        """Report that nothing is being received, and pause before the next try."""
        if isinstance(error, TokenRefused):
            raise error
        if str(error) != self._trouble:
            self._trouble = str(error)
            self.host.trouble(self._trouble)
        await self.pause(at_least=error.retry_after or 0)

    async def pause(self, at_least: float = 0) -> None:
        """Wait before reconnecting: longer each time, unless the last connection held for a while."""
        if self._receiving_since is not None and time.monotonic() - self._receiving_since > _STEADY_SECONDS:
            self._failures = 0
        self._receiving_since = None
        seconds = backoff(_FIRST_PAUSE_SECONDS, self._failures, _LONGEST_PAUSE_SECONDS)
        self._failures += 1
        await asyncio.sleep(max(at_least, seconds))


def time_in_id(seconds: float) -> int | None:
    """Convert the time in an id to epoch milliseconds. None if it is too old to be a message's real time."""
    return int(seconds * 1000) if time.time() - seconds < _LONGEST_REDELIVERY_SECONDS else None
