"""Classify Slack's errors by whether the message was posted."""

from collections.abc import Mapping

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from adapters.calls import TokenRefused
from adapters.contract import Failure, SendError
from adapters.network import network_error, seconds_to_wait

_BOT_TOKEN_FIX = (
    "Slack refused the bot token: copy the xoxb- token from OAuth & Permissions at https://api.slack.com/apps, "
    "and set it as the account's bot_token or as SLACK_BOT_TOKEN."
)
_APP_TOKEN_FIX = (
    "Slack refused the app token: make an xapp- token with connections:write under Basic Information at "
    "https://api.slack.com/apps, and set it as the account's app_token or as SLACK_APP_TOKEN."
)
_BAD_TOKEN = {
    "account_inactive",
    "invalid_auth",
    "not_allowed_token_type",
    "not_authed",
    "token_expired",
    "token_revoked",
}
_RATE_LIMITED = {"ratelimited", "rate_limited"}
_NOT_NOW = {
    "accesslimited",
    "external_channel_migrating",
    "message_limit_exceeded",
    "org_login_required",
    "request_timeout",
    "service_unavailable",
    "team_added_to_org",
    "update_failed",
}
_MAYBE_POSTED = {"fatal_error", "file_update_failed", "internal_error"}


def classify(error: Exception) -> SendError:
    if isinstance(error, aiohttp.ClientResponseError) and not isinstance(error, aiohttp.ClientHttpProxyError):
        return _refusal(error.status, "", error.headers or {})
    if not isinstance(error, SlackApiError) or not isinstance(error.response, AsyncSlackResponse):
        return network_error("Slack", error)
    body = error.response.data if isinstance(error.response.data, dict) else {}
    if body.get("error") == "missing_scope":
        scope = body.get("needed", "that this call needs")
        return SendError(Failure.PERMANENT, f"the Slack app lacks the scope {scope} (missing_scope)")
    return _refusal(error.response.status_code, str(body.get("error", "")), error.response.headers)


def classify_for_app_token(error: Exception) -> SendError:
    """Classify an error of the app token. It has one use, so a missing scope counts as a refused token."""
    classified = classify(error)
    is_refused = isinstance(classified, TokenRefused) or "missing_scope" in str(classified)
    return TokenRefused(_APP_TOKEN_FIX) if is_refused else classified


def _refusal(status: int, code: str, headers: Mapping[str, str]) -> SendError:
    reason = code or f"HTTP {status}"
    if code in _BAD_TOKEN:
        return TokenRefused(_BOT_TOKEN_FIX)
    if status == 429 or code in _RATE_LIMITED:
        wait = seconds_to_wait(headers.get("Retry-After"))
        return SendError(Failure.TRANSIENT, "Slack's rate limit was reached", retry_after=wait)
    if status >= 500 or code in _MAYBE_POSTED or (status < 400 and not code):
        return SendError(Failure.UNKNOWN, f"Slack failed: {reason}")
    if code in _NOT_NOW or status == 408:
        return SendError(Failure.TRANSIENT, f"Slack is not available: {reason}")
    return SendError(Failure.PERMANENT, f"Slack refused: {reason}")
