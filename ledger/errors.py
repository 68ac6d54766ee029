"""Why an operation did not happen. Each message is a whole sentence for the person who asked."""

from collections.abc import Sequence


class LedgerError(Exception):
    pass


class Invalid(LedgerError):
    """The request is invalid."""


class TooLarge(Invalid):
    """The request is past a stated limit."""


class NotFound(LedgerError):
    """Nothing of that name is within the caller's scope."""


class Forbidden(LedgerError):
    """The caller may not do that."""


class Conflict(LedgerError):
    """The request does not fit the present state."""


class Ambiguous(Conflict):
    def __init__(self, message: str, candidates: Sequence[str]) -> None:
        super().__init__(message)
        self.candidates = candidates


class TooSlow(LedgerError):
    """The request stopped arriving."""


class TooMany(LedgerError):
    """The caller is past its rate. The same request will do after `retry_after` seconds."""

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(LedgerError):
    """The database cannot be used right now."""
