"""Classify a failed send. Apprise gives the cause only in its log, which may quote secrets and so is never shown."""

import re
from collections.abc import Sequence

from adapters.contract import Failure, SendError

_STATUS = re.compile(r"\berror=([1-5][0-9][0-9])\b")
_NEVER_LEFT = re.compile(
    "Failed to establish a new connection|Connection refused|Failed to resolve|Name or service not known"
    "|ConnectTimeoutError|CERTIFICATE_VERIFY_FAILED|Network is unreachable"
)


def classify(service: str, log: Sequence[str]) -> SendError:
    """Turn Apprise's log into a `SendError`. Unless the log proves that nothing arrived, the outcome is unknown."""
    if any(line.startswith("Sent ") for line in log):
        return SendError(Failure.UNKNOWN, f"{service} took it for only some of its recipients")
    text = "\n".join(line for line in log if "Payload" not in line)  # The payload is the user's own text.
    if found := _STATUS.search(text):
        status = int(found[1])
        if status in (401, 403):  # Transient, so that messages wait for a new URL.
            return SendError(Failure.TRANSIENT, f"{service} refused the credentials in the URL (HTTP {status})")
        if status in (408, 429, 503):
            return SendError(Failure.TRANSIENT, f"{service} is busy (HTTP {status})")
        failure = Failure.PERMANENT if 400 <= status < 500 else Failure.UNKNOWN
        return SendError(failure, f"{service} answered HTTP {status}")
    if _NEVER_LEFT.search(text):
        return SendError(Failure.TRANSIENT, f"cannot reach {service}")
    return SendError(Failure.UNKNOWN, f"{service} did not confirm it")
