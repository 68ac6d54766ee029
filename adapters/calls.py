"""Limit the time of each call to a platform, and turn its failure into a classified `SendError`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from adapters.contract import ChatMoved, CheckResult, Failure, SendError

T = TypeVar("T")

# Opening a DM and then connecting must both fail before the sender's 10 s, after which a send counts as unknown.
CONNECT_SECONDS = 4
PREPARE_SECONDS = 5
CALL_SECONDS = 20
UPLOAD_SECONDS = 300

_REPLY_RETRIES = 4
_LONGEST_REPLY_WAIT = 60


class TokenRefused(SendError):
    """The platform refused the token. It is transient, so that results wait for a new one. The text is the fix."""

    def __init__(self, fix: str) -> None:
        super().__init__(Failure.TRANSIENT, fix)


class CallGuard:
    """Guards the calls made with one token, and converts their errors with the platform's `classify`."""

    def __init__(self, classify: Callable[[Exception], SendError], token: str) -> None:
        self._classify = classify
        self._token = token
        self.on_refusal: Callable[[TokenRefused], None] | None = None

    @asynccontextmanager
    async def posting(self, seconds: float = CALL_SECONDS) -> AsyncIterator[None]:
        """Guard a call that shows something in a chat."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except SendError:
            raise
        except Exception as cause:
            error = self._classify(cause)
            if self._token:
                error.args = (str(error).replace(self._token, "[token]"),)
            if isinstance(error, TokenRefused) and self.on_refusal:
                self.on_refusal(error)
            raise error from None  # The cause may quote the token.

    @asynccontextmanager
    async def not_posting(self, seconds: float = CALL_SECONDS) -> AsyncIterator[None]:
        """Guard a call that shows nothing, and so never leaves a doubt about what was posted."""
        try:
            async with self.posting(seconds):
                yield
        except SendError as error:
            if error.failure is Failure.UNKNOWN:
                error.failure = Failure.TRANSIENT
            raise


async def with_retries(reply: Callable[[], Awaitable[T]], longest_wait: float = _LONGEST_REPLY_WAIT) -> T:
    """Repeat a reply that certainly did not arrive. Replies have no outbox to do that for them."""
    for _ in range(_REPLY_RETRIES):
        try:
            return await reply()
        except SendError as error:
            wait = error.retry_after or 1
            hopeless = isinstance(error, TokenRefused | ChatMoved) or wait > longest_wait
            if error.failure is not Failure.TRANSIENT or hopeless:
                raise
            await asyncio.sleep(wait)
    return await reply()


def failed_check_result(token_name: str, error: SendError) -> CheckResult:
    if isinstance(error, TokenRefused):
        return CheckResult(f"The {token_name} is refused", str(error), token_name)
    fix = "Check the network and the account's api_url."
    return CheckResult(f"The {token_name} could not be checked: {error}", fix, token_name)
