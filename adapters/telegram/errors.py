"""Classify python-telegram-bot's errors by whether the message was posted."""

from datetime import timedelta

import httpx
from telegram.error import BadRequest, ChatMigrated, Conflict, Forbidden, InvalidToken, RetryAfter, TelegramError

from adapters.calls import TokenRefused
from adapters.contract import ChatMoved, Failure, SendError
from adapters.tls import why_unreachable

_TOKEN_FIX = (
    "Telegram refused the bot token: get one from @BotFather with /token, "
    "and set it as the account's token or as TELEGRAM_BOT_TOKEN."
)
_NEVER_LEFT = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.InvalidURL,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.UnsupportedProtocol,
)


def classify(error: Exception) -> SendError:
    cause, description = error.__cause__, str(error).lower()
    if isinstance(error, InvalidToken):
        return TokenRefused(_TOKEN_FIX)
    if isinstance(error, ChatMigrated):
        return ChatMoved(str(error.new_chat_id))
    # The SDK has no class for a 413, nor for a 429 that names no wait.
    if isinstance(error, RetryAfter) or description.startswith("too many requests"):
        return SendError(Failure.TRANSIENT, "Telegram's rate limit was reached", retry_after=_seconds_to_wait(error))
    if isinstance(error, BadRequest | Forbidden) or "too large" in description:
        return SendError(Failure.PERMANENT, f"Telegram refused: {str(error)[:200]}")
    if isinstance(error, Conflict):
        return SendError(Failure.TRANSIENT, "another program, or a webhook, is receiving with this Telegram token")
    if isinstance(cause, _NEVER_LEFT):
        return SendError(Failure.TRANSIENT, f"cannot reach Telegram ({why_unreachable(cause)})")
    if isinstance(error, TelegramError) and not isinstance(cause, httpx.HTTPError):
        return SendError(Failure.UNKNOWN, f"Telegram failed: {str(error).partition('. ')[0]}")
    return SendError(Failure.UNKNOWN, f"no answer from Telegram ({type(cause or error).__name__})")


def _seconds_to_wait(error: Exception) -> float:
    wait = error.retry_after if isinstance(error, RetryAfter) else 1
    return wait.total_seconds() if isinstance(wait, timedelta) else wait
