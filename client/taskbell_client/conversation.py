"""The library's way to send a message and to ask a question."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Union

from taskbell_client.arguments import check_timeout
from taskbell_client.circuit_breaker import PATIENCE_SECONDS, CircuitBreaker
from taskbell_client.location import Location
from taskbell_client.masking import masked
from taskbell_client.messages import Outgoing
from taskbell_client.outcomes import Unavailable
from taskbell_client.problems import warn_once
from taskbell_client.questions import Question, question_body
from taskbell_client.speaking import Place
from taskbell_client.transport import Refused, ReportError

PathLike = Union[str, "os.PathLike[str]"]
Files = Union[PathLike, Sequence[PathLike]]

_BAD_REQUEST = 400
_breaker = CircuitBreaker()


def send(text: str, attach: Files, place: Place) -> bool:
    patterns = [os.fspath(each) for each in ([attach] if isinstance(attach, (str, os.PathLike)) else attach)]
    try:
        location = Location.find()
    except (OSError, ValueError) as error:
        warn_once(f"Nothing is sent. {error}")
        return False
    place = place if place.task_id else Place.in_environment(place.to, location.spool)
    try:
        message = Outgoing(location.spool, location.service, masked(str(text)), place, patterns)
    except ValueError as error:
        warn_once(f"A message was not sent. {error}")
        return False
    errors: list[ReportError] = []

    def deliver() -> None:
        try:
            message.send(location.transport)
            _breaker.reset()
        except ReportError as error:
            errors.append(error)
            warn_once(f"{error} The message {'was not sent' if message.entry is None else 'waits in the spool'}.")
        for problem in message.problems:
            warn_once(problem)

    is_kept = message.entry is not None
    thread = threading.Thread(target=deliver, name="taskbell", daemon=True)
    thread.start()
    try:
        thread.join(None if not is_kept else 0 if _breaker.is_tripped else PATIENCE_SECONDS)
    finally:
        if thread.is_alive():
            _breaker.trip()
        if message.entry:
            message.release()
            with suppress(OSError, ValueError, RuntimeError):
                location.retry_in_background()
    return not errors or (is_kept and not isinstance(errors[0], Refused))


def ask(
    text: str,
    place: Place,
    *,
    choices: Sequence[str] | None,
    free_text: bool,
    approvers: Sequence[str] | None,
    detail: str,
    timeout: float | None,
) -> bool | str | None:
    if timeout is not None:
        check_timeout(timeout)
    body = question_body(text, masked, detail=detail, choices=choices, free_text=free_text, approvers=approvers)
    try:
        location = Location.find()
    except (OSError, ValueError) as error:
        raise Unavailable(f"Nobody can be asked. {error}") from None
    place = place if place.task_id else Place.in_environment(place.to, location.spool)
    try:
        with Question(location.transport, body, place) as question:
            state = question.wait(timeout)
    except Refused as refusal:
        raise (ValueError if refusal.status == _BAD_REQUEST else Unavailable)(str(refusal)) from None
    if state["status"] == "answered":
        return choices[int(state["choiceIndex"])] if choices else str(state["answer"])
    return {"approved": True, "declined": False}.get(state["status"])
