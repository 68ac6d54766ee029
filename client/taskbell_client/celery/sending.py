"""In a program that sends tasks: show each as queued. One that is missed here appears when a worker starts it."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from functools import partial
from itertools import islice
from typing import Any

from celery import Celery, signals

from taskbell_client.celery import identity
from taskbell_client.celery.options import Options
from taskbell_client.celery.patches import attempt_of
from taskbell_client.location import Location
from taskbell_client.problems import warn_once
from taskbell_client.reporter import Reporter, within_rate
from taskbell_client.run import Run, age_of
from taskbell_client.transport import MOST_IN_A_BATCH, Refused, ReportError, Transport

_LONGEST_BACKLOG = 10_000


class Sending:
    def __init__(self, app: Celery, options: Options) -> None:
        self._app = app
        self._options = options
        self._reset()

    def connect(self) -> None:
        signals.before_task_publish.connect(self._give_key, weak=False)
        signals.after_task_publish.connect(self._published, weak=False)
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._finish)

    def _reset(self) -> None:
        self._backlog: deque[Run] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def _give_key(self, sender: str, headers: dict[str, Any] | None = None, **_: object) -> None:
        """Give a message a new key, and so a task of its own, unless a task is sending itself again."""
        if not (headers and "id" in headers and self._options.covers(sender)):
            return
        running = self._app.current_worker_task
        if running and running.request.id == headers["id"] and (attempt := attempt_of(running)):
            headers[identity.KEY_HEADER] = attempt.key
        elif not headers.get("retries"):
            headers[identity.KEY_HEADER] = identity.new_key()

    def _published(self, sender: str, headers: dict[str, Any] | None = None, **_: object) -> None:
        # Another app's task may have no worker that reports, and would stay queued. Protocol 1 has no id here.
        if not (headers and "id" in headers and sender in self._app.tasks and self._options.covers(sender)):
            return
        if headers.get("retries") or len(self._backlog) >= _LONGEST_BACKLOG:
            return
        with self._changed:
            self._backlog.append(self._options.run_of(sender, str(headers["id"]), headers))
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_registering, name="taskbell", daemon=True)
                self._thread.start()

    def _keep_registering(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                runs = list(islice(self._backlog, MOST_IN_A_BATCH))
            try:
                _register(Location.find().transport, runs)
            except (ReportError, OSError, ValueError) as error:
                _warn_not_shown(error)
            with self._changed:
                for _ in runs:
                    self._backlog.popleft()
                self._changed.notify_all()

    def _finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, self._options.patience)


def _register(transport: Transport, runs: list[Run]) -> None:
    """Create the queued tasks in one batch.

    Those not taken are tried alone, which waits out a rate limit or says why.
    """
    requests = [(run.request | age_of(run.began_at), run.key) for run in runs]
    for run, is_taken in zip(runs, within_rate(partial(transport.create_many, requests))):
        try:
            if not is_taken:
                within_rate(Reporter(transport, run).register)
        except Refused as refusal:
            _warn_not_shown(refusal)


def _warn_not_shown(error: Exception) -> None:
    warn_once(f"A task was sent, but is not shown as queued. {error}")
