"""What messages and questions share: their place, and the limit on their text."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

from taskbell_client.spool import Spool
from taskbell_client.transport import NOT_FOUND, Json, Refused

MAX_TEXT_BYTES = 256 * 1024
_PLACE_FIELDS = ("to", "requesterOrigin", "requesterSessionKey", "requestedBy")


class Place(NamedTuple):
    """Where a message or a question goes.

    `to` wins over the task's chat. `of_task` stands in for a task that the ledger has not heard of yet.
    """

    to: str | None = None
    task_id: str | None = None
    of_task: Json | None = None

    @classmethod
    def in_task(cls, to: str | None, task_id: str, request: Json) -> Place:
        return cls(to, task_id, {name: request[name] for name in _PLACE_FIELDS if request.get(name)})

    @classmethod
    def in_environment(cls, to: str | None, spool: Spool) -> Place:
        """Give the place for this process. Inside `taskbell run`, that is the run's chat."""
        if not (task_id := os.environ.get("TASKBELL_TASK_ID")):
            return cls(to)
        run = spool.run_with_key(task_id)
        return cls.in_task(to, task_id, run.request if run else {})


def in_place(call: Callable[[Json], Json], body: Json, place: Place) -> Json:
    try:
        return call(body | {"to": place.to, "taskId": place.task_id})
    except Refused as refusal:
        if refusal.status != NOT_FOUND or not place.task_id:
            raise
    return call(body | ({"to": place.to} if place.to else place.of_task or {}))


def check_size(what: str, text: str) -> None:
    if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
        raise ValueError(f"{what} is limited to 256 KiB.")
