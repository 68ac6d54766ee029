"""In a worker: follow each attempt through Celery's signals, and stop those that are cancelled."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from celery import Celery, Task, current_app, signals, states
from celery.app.trace import build_tracer
from celery.exceptions import TimeLimitExceeded, WorkerLostError, WorkerShutdown, WorkerTerminate

from taskbell_client.celery import identity, spool_recovery
from taskbell_client.celery.attempt import Attempt
from taskbell_client.celery.options import Options
from taskbell_client.celery.patches import attempt_of, patch_task
from taskbell_client.outcomes import Cancelled, result_of
from taskbell_client.transport import Json

_REPLACED = "Replaced by new task"  # What `Task.replace` raises `Ignore` with.
_EXPIRED = {"status": "timed_out", "error": "It expired in the queue."}
_PAST_TIME_LIMIT = {"status": "timed_out", "error": "It ran past Celery's time limit."}
_REVOKED = {"status": "cancelled", "error": "It was revoked in Celery."}


class Worker:
    def __init__(self, app: Celery, options: Options) -> None:
        self._app = app
        self._options = options
        self._main_pid: int | None = None
        self._received: WeakValueDictionary[str, Any] = WeakValueDictionary()

    def connect(self) -> None:
        for signal, handler in (
            (signals.worker_init, self._worker_began),
            (signals.worker_process_init, self._process_began),
            (signals.worker_ready, lambda **_: spool_recovery.send_in_background()),
            (signals.task_received, self._remember),
            (signals.task_prerun, self._began),
            (signals.after_task_publish, self._published),
            (signals.task_postrun, self._ended),
            (signals.task_failure, self._failed),
            (signals.task_revoked, self._revoked),
            (signals.task_unknown, self._unknown),
            (signals.worker_process_shutdown, _await_deliveries),
            (signals.worker_shutdown, _await_deliveries),
        ):
            signal.connect(handler, weak=False)

    def _covers(self, task: Task) -> bool:
        return task.app is self._app and self._options.covers(task.name) and not task.request.is_eager

    def _worker_began(self, **_: object) -> None:
        self._main_pid = os.getpid()
        for task in self._app.tasks.values():
            patch_task(task)

    def _process_began(self, sender: str, **_: object) -> None:
        """Patch the tasks of a new pool process.

        A process that was spawned, and not forked, works with a copy of the app, whose tracers are built by now.
        """
        if self._main_pid is None and current_app.main == self._app.main:
            self._app = current_app._get_current_object()
            for name, task in self._app.tasks.items():
                patch_task(task)
                task.__trace__ = build_tracer(name, task, self._app.loader, sender, app=self._app)

    def _published(self, headers: dict[str, Any] | None = None, **_: object) -> None:
        """Note that a task has sent itself again.

        Its state hides a retry with `throw=False`, or a backend that is down.
        """
        task = self._app.current_worker_task
        if task and headers and headers.get("id") == task.request.id:
            task.request.taskbell_is_sent_again = True

    def _remember(self, request: Any, **_: object) -> None:
        """Keep a received request, since the signal for a process that died names only the task's id."""
        self._received[request.id] = request

    def _began(self, task: Task, task_id: str, **_: object) -> None:
        request = task.request
        if not (self._covers(task) or (task.app is self._app and identity.takes_over(str(task_id), vars(request)))):
            return
        run = self._options.run_of(task.name, str(task_id), vars(request))
        run.outlives_its_process = bool(task.acks_late or getattr(task, "retry_on_worker_lost", False))
        revoke = partial(self._app.control.revoke, task_id, terminate=True, destination=[request.hostname])
        attempt = request.taskbell_attempt = Attempt(run, self._options.patience, revoke)
        is_first_delivery = not (request.retries or (request.delivery_info or {}).get("redelivered"))
        attempt.may_reuse_an_id = is_first_delivery and not identity.given_key(str(task_id), vars(request))
        attempt.note_progress(
            f"{f'Attempt {request.retries + 1}' if request.retries else 'Running'} on {request.hostname}"
        )
        attempt.__enter__()

    def _ended(self, task: Task, state: str | None, retval: Any, **_: object) -> None:
        if task.app is self._app and (result := _end_of_canvas(task, state, retval)):
            self._end_replaced(task.name, vars(task.request), result)
        if not (attempt := attempt_of(task)):
            return
        request, escaping = task.request, sys.exc_info()[1]
        if state == states.SUCCESS:
            attempt.summarize(retval)
        if request.retries:
            attempt.summary = f"{attempt.summary or ''}\nIt was tried {request.retries + 1} times.".strip()
        if state == states.IGNORED and str(retval) == _REPLACED:
            attempt.set_aside("Replaced by another task")
        elif state == states.RETRY:
            attempt.set_aside(f"Attempt {request.retries + 1} failed. {retval}")
        elif request.get("taskbell_is_sent_again") or (state == states.REJECTED and retval.requeue):
            attempt.set_aside("Put back in the queue")
        elif state == states.SUCCESS:
            attempt.end(None)
        elif attempt.cancelled:
            attempt.end(Cancelled("cancelled"))
        elif state == states.IGNORED:
            attempt.end(retval if request.get("taskbell_state") == states.FAILURE else None)
        elif state is not None:
            attempt.end(retval)
        elif isinstance(escaping, Exception):  # Celery could not store the state.
            attempt.end(request.get("taskbell_raised", escaping))
        elif os.getpid() == self._main_pid:  # A prefork child's death is told by the main process, which knows why.
            if _is_delivered_again(task, escaping):
                attempt.set_aside("Put back in the queue")
            else:
                attempt.end(RuntimeError(f"It was interrupted by {escaping!r}."))

    def _failed(self, sender: Task, task_id: str, exception: BaseException, **_: object) -> None:
        """Report a process that died or passed its time limit. Only the main process hears of those."""
        if sender.app is not self._app or attempt_of(sender):
            return
        request = self._received.get(task_id)
        headers = request.request_dict | _canvas_in(request.message) if request else {}
        is_requeued = sender.acks_late and not getattr(sender, "acks_on_timeout", sender.acks_on_failure_or_timeout)
        if isinstance(exception, WorkerLostError):
            self._leave(sender.name, task_id, headers, {"status": "lost", "error": f"Its process died. {exception}"})
        elif isinstance(exception, TimeLimitExceeded) and not is_requeued:
            self._leave(sender.name, task_id, headers, _PAST_TIME_LIMIT)

    def _revoked(self, sender: Task, request: Any, expired: bool, **_: object) -> None:
        if sender.app is self._app:
            self._leave(sender.name, request.id, vars(request), _EXPIRED if expired else _REVOKED)

    def _unknown(self, sender: Any, name: str, id: str, message: Any, **_: object) -> None:
        if sender.app is self._app:
            error = f"The worker {sender.hostname} does not know this task, and threw it away."
            self._leave(name, id, (message.headers or {}) | _canvas_in(message), {"status": "failed", "error": error})

    def _leave(self, name: str, task_id: str, headers: Mapping[str, Any], result: Json) -> None:
        if self._options.covers(name) or identity.takes_over(str(task_id), headers):
            spool_recovery.leave(self._options.run_of(name, str(task_id), headers), result)
        self._end_replaced(name, headers, result)

    def _end_replaced(self, step: str, headers: Mapping[str, Any], result: Json) -> None:
        """End the replaced tasks that wait on this step.

        A replaced task ends with the last of its steps, which Celery never sends once this one has gone wrong.
        """
        error = f"It was replaced by steps, which stopped at {step}.\n{result.get('error', '')}".strip()
        for task_id, name, key in identity.waiting_on(headers, [headers.get("chain"), headers.get("chord")]):
            run = self._options.run_of(name, task_id, {identity.KEY_HEADER: key})
            spool_recovery.leave(run, {"status": result["status"], "error": error})


def _end_of_canvas(task: Task, state: str | None, retval: Any) -> Json | None:
    """The result for what follows a task in its chain or chord, if the task ended in a way that stops it."""
    request = task.request
    if not request.stamps or request.get("taskbell_is_sent_again"):
        return None
    if state == states.FAILURE or (state == states.REJECTED and not retval.requeue):
        return result_of(retval)
    if state == states.IGNORED and str(retval) != _REPLACED:
        attempt = attempt_of(task)
        return _REVOKED if attempt and attempt.cancelled else {"status": "failed", "error": "It raised Ignore."}
    return None


def _canvas_in(message: Any) -> Json:
    """Read a message's chain and chord from its body, which is done only for a step that replaces a task."""
    if (message.headers or {}).get("stamps"):
        with suppress(Exception):  # Each serializer has errors of its own.
            return dict(message.payload[2])
    return {}


def _is_delivered_again(task: Task, error: BaseException | None) -> bool:
    is_stopping = isinstance(error, (WorkerShutdown, WorkerTerminate))
    return bool(task.acks_late and (is_stopping or task.reject_on_worker_lost))


def _await_deliveries(**_: object) -> None:
    for attempt in list(Attempt.unsent):
        attempt.await_delivery()
