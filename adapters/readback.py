"""What the adapters share in looking for a message whose send had no answer."""

from adapters.contract import Failure, SendError

MAX_PAGES = 50
_CLOCK_SKEW_SECONDS = 15 * 60


def long_before(posted_seconds: float, since: int) -> bool:
    """Whether the platform dated a message so far before `since` that no error of our clock explains it."""
    return posted_seconds < since / 1000 - _CLOCK_SKEW_SECONDS


def cannot_read_back(reason: str) -> SendError:
    return SendError(Failure.PERMANENT, f"cannot read back: {reason}")
