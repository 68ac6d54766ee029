"""Send the results that were left in the spool."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from taskbell_client.backoff import backoff
from taskbell_client.problems import warn_once
from taskbell_client.reporter import FlowReporter, Reporter, as_one_call, within_rate
from taskbell_client.run import Endpoint, Run, now
from taskbell_client.spool import Entry, Spool
from taskbell_client.transport import (
    MOST_IN_A_BATCH,
    UNAUTHORIZED,
    Json,
    Refused,
    ReportError,
    Transport,
    Unreachable,
)

Connect = Callable[["Endpoint | None"], Transport]

KEEP_TRYING_SECONDS = 24 * 60 * 60
_LONGEST_PAUSE_SECONDS = 10


class Flushed:
    def __init__(self) -> None:
        self.sent = 0
        self.lost = 0  # Those of `sent` whose process had died without a result.
        self.waiting = 0
        self.problems: list[str] = []
        self.set_aside: list[str] = []  # A sentence for each entry that cannot be understood.


def left_alone(run: Run) -> Json:
    """Give the `lost` result of a run whose process died without one, and leave its command alone."""
    if run.pid is None:
        return {"status": "lost", "error": "The process that reported it died before it had a result."}
    try:
        os.kill(run.pid, 0)
    except OSError:
        command = f"Its command (pid {run.pid}) is gone too, and how it ended is not known."
    else:
        command = f"Its command was left alone, and may still be running as pid {run.pid}."
    return {"status": "lost", "error": f"Its supervisor died. {command}"}


def flush(
    spool: Spool,
    connect: Connect,
    settle: Callable[[Run], Json] = left_alone,
    *,
    local_only: bool = False,
    renewed: Endpoint | None = None,
) -> Flushed:
    """Send the entries that no process holds. `settle` gives the result of a run whose process died without one.

    `renewed` has the token to use for its URL where a run's own is no longer accepted.
    """
    flush = _Flush(connect, settle, renewed)
    for entry in spool.in_sending_order():
        run = entry.run
        if local_only and run.service:
            continue
        if run.result is None and run.outlives_its_process:
            entry.remove()
        else:
            flush.add(entry)
    flush.send_batch()
    flushed = flush.flushed
    flushed.set_aside = spool.set_aside()
    for sentence in flushed.set_aside:
        warn_once(sentence)
    return flushed


class _Flush:
    """Sends entries in order. Results that need only one call each go together."""

    def __init__(self, connect: Connect, settle: Callable[[Run], Json], renewed: Endpoint | None) -> None:
        self.flushed = Flushed()
        self._connect = connect
        self._settle = settle
        self._renewed = renewed
        self._unreachable: set[Endpoint | None] = set()
        self._messages_wait_for: set[Endpoint | None] = set()
        # These are no longer locked. That is safe, since a result is final and may be sent twice.
        self._batch: list[Entry] = []

    def add(self, entry: Entry) -> None:
        is_simple = as_one_call(entry.run) is not None
        if self._batch and not (is_simple and self._batch[0].run.service == entry.run.service):
            self.send_batch()
        if not is_simple:
            self._send(entry)
            return
        self._batch.append(entry)
        if len(self._batch) == MOST_IN_A_BATCH:
            self.send_batch()

    def send_batch(self) -> None:
        entries, self._batch = self._batch, []
        taken = [False] * len(entries)
        if len(entries) > 1 and (service := entries[0].run.service) not in self._unreachable:
            requests = [(as_one_call(entry.run) or {}, entry.run.key) for entry in entries]
            try:
                with closing(self._connect(service)) as transport:
                    taken = within_rate(partial(transport.create_many, requests))
            except Unreachable as error:
                self._unreachable.add(service)
                self.flushed.problems.append(str(error))
            except ValueError:
                pass  # Each entry is named when it is tried alone.
        for entry, is_taken in zip(entries, taken):
            if is_taken:
                entry.remove()
                self.flushed.sent += 1
            else:
                self._send(entry)

    def _send(self, entry: Entry) -> None:
        run, flushed = entry.run, self.flushed
        if run.service in self._unreachable or (run.is_message and run.service in self._messages_wait_for):
            flushed.waiting += 1
            return
        try:
            if was_abandoned := run.result is None:
                run.result, run.ended_at = self._settle(run), now()
            flushed.problems += deliver(run, self._connect, self._renewed)
        except ReportError as error:
            flushed.waiting += 1
            flushed.problems.append(str(error))
            if isinstance(error, Unreachable):
                # A message's file that cannot get through must not keep results back.
                (self._messages_wait_for if run.is_message and run.files else self._unreachable).add(run.service)
        except Exception as error:  # Whatever is wrong with one entry, the others are sent.
            flushed.waiting += 1
            flushed.problems.append(f"The spool entry {entry.folder} could not be sent: {error}")
        else:
            entry.remove()
            flushed.sent += 1
            flushed.lost += was_abandoned


def deliver(run: Run, connect: Connect, renewed: Endpoint | None = None) -> list[str]:
    try:
        with closing(connect(run.service)) as transport:
            if run.is_message:
                from taskbell_client import messages  # Not at the top, for the sake of start-up time.

                return messages.deliver_late(transport, run)
            return (FlowReporter if run.is_flow else Reporter)(transport, run).deliver()
    except Refused as refusal:
        if refusal.status == UNAUTHORIZED and renewed and run.service and renewed.url == run.service.url:
            return deliver(Run.from_json(run.to_json() | {"service": renewed._asdict()}), connect)
        raise


def keep_flushing(spool: Spool, flush_once: Callable[[], Flushed]) -> None:
    """Try for a day after the newest result. One process does this for the whole spool, and any other returns."""
    # Looking again after letting go of the lock catches a result whose own process found the lock taken.
    while spool.has_unattended():
        lock = os.open(spool.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not keep_trying(lambda: not flush_once().waiting, lambda: spool.folder.stat().st_mtime):
                return
        except (BlockingIOError, FileNotFoundError):
            return
        finally:
            os.close(lock)


def is_being_flushed(spool: Spool) -> bool:
    lock = os.open(spool.folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if another thread has forked meanwhile.
    except BlockingIOError:
        return True
    finally:
        os.close(lock)
    return False


def keep_trying(attempt: Callable[[], bool], since: Callable[[], float]) -> bool:
    failures = 0
    while not attempt():
        if time.time() - since() > KEEP_TRYING_SECONDS:
            return False
        time.sleep(backoff(0.5, failures, _LONGEST_PAUSE_SECONDS))
        failures += 1
    return True
