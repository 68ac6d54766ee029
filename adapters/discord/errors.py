"""Classify Discord's errors by whether the message was posted, and keep the SDK from repeating a request."""

import json
from contextlib import suppress

import aiohttp
import discord

from adapters.calls import TokenRefused
from adapters.contract import Failure, SendError
from adapters.network import network_error, seconds_to_wait

TOKEN_FIX = (
    "Discord refused the bot token: use Reset Token on the Bot page at https://discord.com/developers/applications, "
    "and set it as the account's token or as DISCORD_BOT_TOKEN."
)
UNKNOWN_MESSAGE = 10008
_EXPIRED_INTERACTION = 50027  # A 401 that says nothing about the bot token.
_NOT_NOW = {
    20016,  # Slow mode.
    20022,  # The rate of edits to announcements.
    20028,  # The channel's write rate.
    20029,  # The server's write rate.
    30034,  # The day's new commands.
    30046,  # The rate of edits to old messages.
    40003,  # The rate of new DMs.
    40004,  # Sending is switched off for a while.
    40006,  # A feature is switched off for a while.
    40062,  # A service's own rate.
    40333,  # Cloudflare blocked the request.
    110001,  # The application is not available yet.
    130000,  # Overload.
    160006,  # Too many threads are active to reopen this one.
}
_RESETS_THAT_THE_SDK_REPEATS = (54, 10054)


def classify(error: Exception) -> SendError:
    if isinstance(error, discord.RateLimited):
        return SendError(Failure.TRANSIENT, "Discord's rate limit was reached", retry_after=error.retry_after)
    if isinstance(error, discord.LoginFailure):
        return TokenRefused(TOKEN_FIX)
    if not isinstance(error, discord.HTTPException):
        return network_error("Discord", error)
    reason = f"{' '.join(error.text.split())[:200]} ({error.code})" if error.code else f"HTTP {error.status}"
    if error.status == 401 and error.code != _EXPIRED_INTERACTION:
        return TokenRefused(TOKEN_FIX)
    if error.code in _NOT_NOW or error.status == 408:
        return SendError(Failure.TRANSIENT, f"Discord is not available: {reason}")
    if error.status >= 500:
        return SendError(Failure.UNKNOWN, f"Discord failed: {reason}")
    return SendError(Failure.PERMANENT, f"Discord refused: {reason}")


def single_attempts() -> aiohttp.TraceConfig:
    """Keep discord.py from repeating a request after a 429, a 5xx or a reset. It has no switch for that.

    A repeat would hide that an earlier try may have been posted, so these hooks raise before the SDK sees the answer.
    """
    hooks = aiohttp.TraceConfig()
    hooks.on_request_end.append(_raise_for_repeatable_status)
    hooks.on_request_exception.append(_raise_for_repeatable_reset)
    return hooks


async def _raise_for_repeatable_status(_session: object, _context: object, end: aiohttp.TraceRequestEndParams) -> None:
    response = end.response
    if response.status != 429 and response.status < 500:
        return
    body = {}
    with suppress(ValueError, TypeError):
        body = dict(json.loads(await response.read()))
    if response.status == 429:
        raise discord.RateLimited(seconds_to_wait(body.get("retry_after") or response.headers.get("Retry-After")))
    raise discord.DiscordServerError(response, body)


async def _raise_for_repeatable_reset(
    _session: object, _context: object, failure: aiohttp.TraceRequestExceptionParams
) -> None:
    if isinstance(failure.exception, OSError) and failure.exception.errno in _RESETS_THAT_THE_SDK_REPEATS:
        raise aiohttp.ServerDisconnectedError
