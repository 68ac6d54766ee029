"""Ask a person, and wait for the answer through any outage. Nothing but a person's answer is ever a yes."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from taskbell_client.backoff import backoff
from taskbell_client.previews import masked_preview, spelled_out
from taskbell_client.problems import warn_once
from taskbell_client.run import new_key
from taskbell_client.speaking import Place, check_size, in_place
from taskbell_client.transport import BadSettings, Json, RateLimited, ReportError, Transport, Unreachable

if TYPE_CHECKING:
    from typing import Self

_LEASE_SECONDS = 15
_POLL_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 2
_LONGEST_OUTAGE_SECONDS = 24 * 60 * 60


def question_body(
    text: str,
    mask: Callable[[str], str],
    *,
    detail: str = "",
    choices: Sequence[str] | None = None,
    free_text: bool = False,
    approvers: Sequence[str] | None = None,
) -> Json:
    """Build the request.

    Raises ValueError for a question that could never be asked, and the service checks the rest.
    """
    if not (isinstance(text, str) and text.strip()):
        raise ValueError("A question needs some text.")
    if isinstance(choices, str) or isinstance(approvers, str):
        raise ValueError("choices and approvers are lists.")
    if choices is not None and free_text:
        raise ValueError("Ask for one of some choices or for a text, not both.")
    for choice in choices or ():
        if str(choice).strip().lower() in ("yes", "no"):
            raise ValueError(f"“{choice}” cannot be a choice, since any choice counts as a yes. Leave the choices out.")
    check_size("A question", text + detail)
    return {
        "text": mask(spelled_out(text)),
        "detail": masked_preview(detail, mask),
        "choices": None if choices is None else [mask(str(choice)) for choice in choices],
        "freeText": free_text,
        "approvers": None if approvers is None else list(approvers),
    }


class Question:
    """One question. Leaving its `with` block withdraws it, unless it is settled.

    Its states are those of the HTTP API. Any method may raise `Refused`.
    """

    def __init__(self, transport: Transport, body: Json, place: Place, warn: Callable[[str], None] = warn_once) -> None:
        self.state: Json = {"status": "open"}
        self._transport = transport
        self._body = body | {"leaseSeconds": _LEASE_SECONDS}
        self._place = place
        self._warn = warn
        self._key = new_key()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.withdraw("the program that asked has stopped")

    def poll(self, seconds: float = 0) -> Json:
        """Ask, or once that is done wait this long at most. Call it every few seconds. Raises `Unreachable`."""
        if self.state["status"] != "open":
            return self.state
        if "questionId" in self.state:
            self.state = self._transport.read_question(self.state["questionId"], min(seconds, _POLL_SECONDS))
        else:
            self.state = in_place(lambda body: self._transport.ask(body, self._key), self._body, self._place)
            if self.state.get("obstacle"):
                self._warn(self.state["obstacle"])
        if self.state["status"] == "abandoned":  # This process was cut off or suspended, and still wants to know.
            self.state, self._key = {"status": "open"}, new_key()
        return self.state

    def wait(self, timeout: float | None = None) -> Json:
        """Return the final state. The timeout counts from now, whether or not the service can be reached."""
        heard_at, failures = time.monotonic(), 0
        deadline = heard_at + timeout if timeout else float("inf")
        self._body["timeoutSeconds"] = timeout
        while self.state["status"] == "open":
            now = time.monotonic()
            if now >= deadline or (not timeout and now - heard_at > _LONGEST_OUTAGE_SECONDS):
                return self._close({"expired": True}, {"status": "expired", "verdict": "not answered in time"})
            try:
                self.poll(deadline - now)
                heard_at, failures = time.monotonic(), 0
            except BadSettings:
                raise
            except Unreachable as error:
                if not failures:
                    self._warn(f"{error} The question waits, and it is tried again.")
                pause = (
                    error.seconds if isinstance(error, RateLimited) else backoff(0.2, failures, _LONGEST_PAUSE_SECONDS)
                )
                time.sleep(max(0, min(pause, deadline - time.monotonic())))
                failures += 1
        return self.state

    def withdraw(self, reason: str) -> Json:
        """Take it back, and have its message say why. An answer that came first stands, and is returned."""
        return self._close({"reason": reason}, {"status": "withdrawn", "verdict": f"withdrawn: {reason}"})

    def _close(self, body: Json, unheard: Json) -> Json:
        if self.state["status"] == "open":
            question_id, self.state = self.state.get("questionId"), unheard
            with suppress(ReportError):  # Its lease then runs out.
                if question_id:
                    self.state = self._transport.withdraw_question(question_id, body)
        return self.state
