"""Wrappers on a task's methods, for what none of Celery's signals can do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from celery import Task
from celery.canvas import Signature, StampingVisitor
from celery.exceptions import Ignore

from taskbell_client.celery.attempt import Attempt
from taskbell_client.celery.identity import Replaced, stamp_for
from taskbell_client.outcomes import Cancelled


def patch_task(task: Task) -> None:
    task.run = _unless_cancelled(task, task.run)
    task.update_state = _also_as_progress(task, task.update_state)
    task.on_replace = _with_a_stamp(task, task.on_replace)


def attempt_of(task: Task) -> Attempt | None:
    attempt: Attempt | None = task.request.get("taskbell_attempt")
    return attempt


def _unless_cancelled(task: Task, run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_unless_cancelled(*args: Any, **kwargs: Any) -> Any:
        if not (attempt := attempt_of(task)):
            return run(*args, **kwargs)
        try:
            attempt.check()
            value = run(*args, **kwargs)
        except Exception as error:
            if not (isinstance(error, Cancelled) and attempt.cancelled):  # A nested task may have raised it.
                task.request.taskbell_raised = error
                raise
        else:
            if not attempt.cancelled:
                return value
            # It is too late to stop this task, but not the rest of its chain.
            attempt.summarize(value)
            attempt.end(None)
        task.backend.mark_as_revoked(task.request.id, "cancelled in Taskbell", request=task.request)
        raise Ignore

    return run_unless_cancelled


class _Stamper(StampingVisitor):  # type: ignore[misc]
    """Stamps every step of a canvas. Only a visitor reaches a chord's body."""

    def __init__(self, stamp: dict[str, str]) -> None:
        self._stamp = stamp

    def on_signature(self, sig: Signature, **headers: object) -> dict[str, str]:
        return dict(self._stamp)


def _with_a_stamp(task: Task, on_replace: Callable[[Signature], Any]) -> Callable[[Signature], Any]:
    """Wrap `on_replace` to stamp the new steps, so that the one which takes over the id reports, whatever its name."""

    @wraps(on_replace)
    def stamp_and_replace(sig: Signature) -> Any:
        if attempt := attempt_of(task):
            sig.stamp(_Stamper(stamp_for(Replaced(task.request.id, task.name, attempt.key))))
        return on_replace(sig)

    return stamp_and_replace


def _also_as_progress(task: Task, update_state: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(update_state)
    def update_and_report(task_id: str | None = None, state: str | None = None, meta: Any = None, **more: Any) -> Any:
        if (attempt := attempt_of(task)) and task_id in (None, task.request.id):
            task.request.taskbell_state = state
            attempt.note_progress(*_progress_in(state, meta))
        return update_state(task_id, state, meta, **more)

    return update_and_report


def _progress_in(state: str | None, meta: object) -> tuple[str | None, float | None]:
    """Read progress from `update_state`.

    Only the counts are taken, since the rest of `meta` is not meant for a chat.
    """
    done, total = (meta.get("current"), meta.get("total")) if isinstance(meta, Mapping) else (None, None)
    if isinstance(done, (int, float)) and isinstance(total, (int, float)) and total > 0:
        return f"{done} of {total}", 100 * done / total
    return state, None
