"""In a worker: follow each attempt through Celery's signals, and stop those that are cancelled."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from celery import Celery, Task, signals, states
from celery.exceptions import Ignore, TimeLimitExceeded, WorkerLostError
from celery.utils.saferepr import saferepr

from taskbell_client.celery import leftovers
from taskbell_client.celery.attempt import Attempt
from taskbell_client.celery.options import Options
from taskbell_client.outcomes import Cancelled
from taskbell_client.transport import Json

_REPLACED = "Replaced by new task"  # What `Task.replace` raises `Ignore` with.
_SUMMARY_WIDTH = 1000


class Worker:
    def __init__(self, app: Celery, options: Options) -> None:
        self._app = app
        self._options = options

    def connect(self) -> None:
        for signal, handler in (
            (signals.worker_init, self._fit_tasks),
            (signals.worker_ready, lambda **_: leftovers.send_in_background()),
            (signals.task_prerun, self._began),
            (signals.task_postrun, self._ended),
            (signals.task_failure, self._failed),
            (signals.task_revoked, self._revoked),
            (signals.worker_process_shutdown, _see_off),
            (signals.worker_shutdown, _see_off),
        ):
            signal.connect(handler, weak=False)

    def _covers(self, task: Task) -> bool:
        return task.app is self._app and self._options.covers(task.name) and not task.request.is_eager

    def _fit_tasks(self, **_: object) -> None:
        """Before the pool forks. No signal can keep a task from running, or tells of `update_state`."""
        for task in filter(self._covers, self._app.tasks.values()):
            task.run = _unless_cancelled(task, task.run)
            task.update_state = _also_as_progress(task, task.update_state)

    def _began(self, task: Task, task_id: str, **_: object) -> None:
        if not self._covers(task):
            return
        request = task.request
        run = self._options.run_of(task.name, str(task_id), vars(request))
        run.outlives_its_process = bool(task.acks_late or getattr(task, "retry_on_worker_lost", False))
        revoke = partial(self._app.control.revoke, task_id, terminate=True, destination=[request.hostname])
        attempt = request.taskbell_attempt = Attempt(run, self._options.patience, revoke)
        attempt.say(f"{f'Attempt {request.retries + 1}' if request.retries else 'Running'} on {request.hostname}")
        attempt.__enter__()

    def _ended(self, task: Task, state: str | None, retval: Any, **_: object) -> None:
        if not (attempt := _attempt_of(task)):
            return
        if state == states.SUCCESS and attempt.summary is None and retval is not None:
            attempt.summary = retval[:_SUMMARY_WIDTH] if isinstance(retval, str) else saferepr(retval, _SUMMARY_WIDTH)
        if task.request.retries:
            attempt.summary = f"{attempt.summary or ''}\nIt was tried {task.request.retries + 1} times.".strip()
        if state == states.SUCCESS:
            attempt.end(None)
        elif attempt.cancelled:
            attempt.end(Cancelled("cancelled"))
        elif state == states.RETRY:
            attempt.set_aside(f"Attempt {task.request.retries + 1} failed. {retval}")
        elif state == states.REJECTED and retval.requeue:
            attempt.set_aside("Put back in the queue")
        elif state == states.IGNORED and str(retval) == _REPLACED:
            attempt.set_aside("Replaced by another task")
        elif state == states.IGNORED:
            attempt.end(retval if task.request.get("taskbell_state") == states.FAILURE else None)
        elif state is not None:  # With none, this process is being killed, and the main one knows why.
            attempt.end(retval)

    def _failed(self, sender: Task, task_id: str, exception: BaseException, **_: object) -> None:
        """Only the main process hears of these two, since the one that ran the task is gone."""
        if not self._covers(sender) or _attempt_of(sender):
            return
        is_requeued = sender.acks_late and not getattr(sender, "acks_on_timeout", sender.acks_on_failure_or_timeout)
        if isinstance(exception, WorkerLostError):
            self._leave(sender, task_id, {"status": "lost", "error": f"Its process died. {exception}"})
        elif isinstance(exception, TimeLimitExceeded) and not is_requeued:
            self._leave(sender, task_id, {"status": "timed_out", "error": "It ran past Celery's time limit."})

    def _revoked(self, sender: Task, request: Any, expired: bool, **_: object) -> None:
        if not self._covers(sender):
            return
        if expired:
            self._leave(sender, request.id, {"status": "timed_out", "error": "It expired in the queue."})
        else:
            self._leave(sender, request.id, {"status": "cancelled", "error": "It was revoked in Celery."})

    def _leave(self, task: Task, task_id: str, result: Json) -> None:
        leftovers.leave(self._options.run_of(task.name, str(task_id), {}), result)


def _attempt_of(task: Task) -> Attempt | None:
    attempt: Attempt | None = task.request.get("taskbell_attempt")
    return attempt


def _unless_cancelled(task: Task, run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_unless_cancelled(*args: Any, **kwargs: Any) -> Any:
        if not (attempt := _attempt_of(task)):
            return run(*args, **kwargs)
        try:
            attempt.check()
            return run(*args, **kwargs)
        except Cancelled:
            if not attempt.cancelled:
                raise  # It is about some other work inside this task.
        task.backend.mark_as_revoked(task.request.id, "cancelled in Taskbell", request=task.request)
        raise Ignore

    return run_unless_cancelled


def _also_as_progress(task: Task, update_state: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(update_state)
    def update_and_report(task_id: str | None = None, state: str | None = None, meta: Any = None, **more: Any) -> Any:
        if (attempt := _attempt_of(task)) and task_id in (None, task.request.id):
            task.request.taskbell_state = state
            attempt.say(*_progress_in(state, meta))
        return update_state(task_id, state, meta, **more)

    return update_and_report


def _progress_in(state: str | None, meta: object) -> tuple[str | None, float | None]:
    """Only the counts are taken, since the rest of `meta` was not written for a chat."""
    match meta if isinstance(meta, Mapping) else None:
        case {"current": int() | float() as done, "total": int() | float() as total} if total > 0:
            return f"{done} of {total}", 100 * done / total
        case _:
            return state, None


def _see_off(**_: object) -> None:
    for attempt in list(Attempt.unsent):
        attempt.see_off()
