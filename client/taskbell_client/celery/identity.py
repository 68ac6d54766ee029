"""Which task in Taskbell a message belongs to. Celery's id is not enough, since a program may use one again."""

from __future__ import annotations

import hashlib
import re
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

KEY_HEADER = "taskbell_key"
_STAMP_PREFIX = "taskbell-"
_KEY_PREFIX = "celery-"


class Replaced(NamedTuple):
    task_id: str
    name: str
    key: str


def new_key() -> str:
    return f"{_KEY_PREFIX}{uuid.uuid4().hex}"


def key_of(task_id: str, headers: Mapping[str, Any]) -> str:
    """Return a message's key. One whose sender does not report has none, so its id stands in."""
    return given_key(task_id, headers) or _key_from_id(task_id)


def given_key(task_id: str, headers: Mapping[str, Any]) -> str | None:
    for replaced in _replaced(headers):
        if replaced.task_id == task_id:
            return replaced.key
    return _checked(headers.get(KEY_HEADER))


def stamp_for(replaced: Replaced) -> dict[str, str]:
    """Make the stamp that marks every step which replaces a task."""
    return {f"{_STAMP_PREFIX}{replaced.task_id}": f"{replaced.key} {replaced.name}"}


def takes_over(task_id: str, headers: Mapping[str, Any]) -> bool:
    """Whether this is the step that has the id of a replaced task, and so tells its result."""
    return any(replaced.task_id == task_id for replaced in _replaced(headers))


def waiting_on(headers: Mapping[str, Any], canvas: object) -> list[Replaced]:
    """The replaced tasks whose last step is in `canvas`, the signatures that are sent only if this step succeeds."""
    stamped = list(_replaced(headers))
    ahead = set(_ids_in(canvas)) if stamped else set()
    return [replaced for replaced in stamped if replaced.task_id in ahead]


def _replaced(headers: Mapping[str, Any]) -> Iterator[Replaced]:
    for stamp, value in (headers.get("stamps") or {}).items():
        if stamp.startswith(_STAMP_PREFIX):
            task_id = stamp.removeprefix(_STAMP_PREFIX)
            key, _, name = str(value[0] if isinstance(value, list) and value else value).partition(" ")
            yield Replaced(task_id, name or task_id, _checked(key) or _key_from_id(task_id))


def _ids_in(canvas: object) -> Iterator[str]:
    if isinstance(canvas, (list, tuple)):
        for signature in canvas:
            yield from _ids_in(signature)
    elif isinstance(canvas, Mapping):
        options = canvas.get("options") or {}
        parts = canvas.get("kwargs") or {} if canvas.get("subtask_type") else {}
        yield options.get("task_id", "")
        yield from _ids_in([options.get("chord"), options.get("chain"), *map(parts.get, ("tasks", "header", "body"))])


def _key_from_id(task_id: str) -> str:
    return f"{_KEY_PREFIX}{hashlib.sha256(task_id.encode(errors='replace')).hexdigest()[:32]}"


def _checked(key: object) -> str | None:
    """Return a key only if it has our form, since it comes from a message and names a folder in the spool."""
    return key if isinstance(key, str) and re.fullmatch(f"{_KEY_PREFIX}[0-9a-f]{{32}}", key) else None
