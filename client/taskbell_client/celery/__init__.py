"""Report a Celery app's tasks. Nothing else in the client imports this, or Celery.

app = Celery("shop", broker="redis://localhost")
report_tasks(app)
"""

from __future__ import annotations

from collections.abc import Sequence

from celery import Celery

from taskbell_client.arguments import Notify
from taskbell_client.celery.options import Options
from taskbell_client.celery.sending import Sending
from taskbell_client.celery.worker import Worker

__all__ = ["report_tasks"]


def report_tasks(
    app: Celery,
    *,
    only: str | Sequence[str] = "*",
    to: str | None = None,
    notify: Notify = "done_only",
    show_arguments: bool = False,
    timeout: float = 24 * 60 * 60,
    patience: float = 1,
) -> None:
    """Call it where the app is made, so that both the workers and the programs that send tasks run it.

    `only` has patterns for task names. A task with no result after `timeout` seconds of waiting, or of running, is
    told as timed out, and is not stopped. A worker waits at most `patience` seconds to hear if a task was cancelled.
    """
    if not isinstance(app, Celery):
        raise TypeError("Give it the Celery app, as in report_tasks(app).")
    if getattr(app, "_reports_to_taskbell", False):
        raise RuntimeError("report_tasks has been called for this app already.")
    patterns = (only,) if isinstance(only, str) else tuple(only)
    options = Options(patterns, to, notify, show_arguments, timeout, patience)
    app._reports_to_taskbell = True
    Sending(app, options).connect()
    Worker(app, options).connect()
