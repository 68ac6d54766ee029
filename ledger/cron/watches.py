"""Watches: recurring work that notifies only when it fails, recovers, or stops running."""

from dataclasses import replace

from ledger.cron import watch_hosts
from ledger.delivery import notices, results
from ledger.delivery.notices import NoticeKind, NoticePayload
from ledger.store.base import Row
from ledger.tasks import creation
from ledger.tasks import records as tasks
from ledger.tasks.creation import NewTask
from ledger.tasks.records import ACTIVE, NotifyPolicy, Status, Task
from ledger.text import one_line, plural
from ledger.timing import MINUTE, spell_duration
from ledger.transaction import KeyedRead, Tx

# Notify of the first failure in a row, then of the 3rd, the 9th, the 27th and so on.
_THINNING = 3
_HOSTS_NAMED = 3
_RUNNING = f"{ACTIVE} AND watch_key IS NOT NULL AND watch_key = :key"


async def task_created(tx: Tx, task: Task, new: NewTask) -> Task:
    """Note a run of recurring work. An `expect_every` of 0 ends its watch, and None leaves that as it is."""
    expect, is_watched = new.expect_every, new.only_failures or bool(new.expect_every)
    if not (is_watched or new.lease or expect == 0):
        return task
    key = creation.series_key(new, task.requested_by, task.label, task.task)
    if is_watched:
        await _keep(tx, task, key)
        await watch_hosts.note_run(tx, key, task.lease_node or watch_hosts.UNNAMED, is_ephemeral=new.ephemeral_host)
    if expect is not None:
        await tx.update("watches", {"watch_key": key}, expect_ms=expect or None)
    if watch := await _find(tx, key):
        if watch["overdue"] and expect != 0:
            away = spell_duration(task.created_at - watch["last_run_at"])
            await _alert(tx, watch, f"It is running again, after {away}.")
        await _note_run(tx, watch, task.created_at)
    return task


async def run_ended(tx: Tx, task: Task, payload: NoticePayload) -> Task | None:
    """Notify of the end of a watched run. A silent one sends only failures and recovery; others follow their policy."""
    if task.watch_key is None:
        return None
    watch = await _find(tx, task.watch_key)
    if watch:
        await _note_run(tx, watch, task.ended_at or tx.now)
    if task.notify_policy is not NotifyPolicy.SILENT:
        return await results.notify(tx, task, payload)
    news = await notice_for(tx, task, task.watch_key, payload, task.lease_node or watch_hosts.UNNAMED)
    if watch and watch["stuck_task_id"] == task.task_id:
        news = _with_remark(news or payload, "This is the run that was overdue.")
    return await results.notify(tx, task, news) if news else task


async def notice_for(
    tx: Tx, task: Task, key: str, payload: NoticePayload, host: str = watch_hosts.UNNAMED
) -> NoticePayload | None:
    """Count a result towards its host's failures in a row, and return the notice to send, if any."""
    if task.status is Status.CANCELLED:
        return None
    await _keep(tx, task, key)
    before = await watch_hosts.count_result(tx, key, host, has_failed=task.status.is_failure)
    if not task.status.is_failure:
        return _with_remark(payload, await _recovery(tx, key, before)) if before else None
    failures = before + 1
    if not is_worth_notifying(failures):
        return None
    streak = f"{failures} failures in a row. " if failures > 1 else ""
    return _with_remark(payload, f"{streak}You will hear again when it recovers, or at failure {failures * _THINNING}.")


def is_worth_notifying(in_a_row: int) -> bool:
    told_at = 1
    while told_at < in_a_row:
        told_at *= _THINNING
    return told_at == in_a_row


async def next_due_at(tx: Tx) -> int | None:
    at: int | None = await tx.value("SELECT min(due_at) FROM watches WHERE due_at IS NOT NULL")
    return at


async def notify_overdue(tx: Tx) -> None:
    """Notify once of a run that has taken longer than the time between runs, and once of runs that have stopped."""
    for watch in await tx.rows("SELECT * FROM watches WHERE due_at <= :now"):
        key, expected = watch["watch_key"], f"is expected every {spell_duration(watch['expect_ms'])}"
        running = await _running(tx, key)
        stuck_at, quiet_at = _deadlines(watch, running)
        if stuck_at and stuck_at <= tx.now:
            task = await tasks.get(tx, running[0]["task_id"])
            await tx.update("watches", {"watch_key": key}, stuck_task_id=task.task_id)
            where = f" on {host}" if (host := await results.remote_host(tx, task)) else ""
            taken = spell_duration(tx.now - task.created_at)
            text = f"It is overdue: the run {task.task_id}{where} has not ended after {taken}, and one {expected}."
            await _alert(tx, watch, text)
        if quiet_at and quiet_at <= tx.now:
            await tx.update("watches", {"watch_key": key}, overdue=True)
            await _alert(
                tx, watch, f"It has not run for {spell_duration(tx.now - watch['last_run_at'])}, and {expected}."
            )
        await _schedule(tx, key)


async def rewind(tx: Tx, future: int) -> None:
    """Count from now where a run was noted in the future, by a clock that has since gone back."""
    for key in await tx.column(
        "UPDATE watches SET last_run_at = :now WHERE last_run_at > :future RETURNING watch_key", future=future
    ):
        await tx.run("UPDATE watch_hosts SET last_run_at = :now WHERE watch_key = :key AND last_run_at > :now", key=key)
        await _schedule(tx, key)


_BY_KEY: KeyedRead[Row] = KeyedRead("watches", "watch_key", "watch key", lambda _, row: row)


async def _find(tx: Tx, key: str) -> Row | None:
    return await tx.fetch(_BY_KEY, key)


async def _keep(tx: Tx, task: Task, key: str) -> None:
    await tx.upsert(
        "watches",
        "watch_key",
        watch_key=key,
        title=task.title,
        requested_by=task.requested_by,
        requester_session_key=task.requester_session_key,
        **tasks.origin_columns(task.origin),
    )


async def _note_run(tx: Tx, watch: Row, at: int) -> None:
    key = watch["watch_key"]
    await tx.update("watches", {"watch_key": key}, last_run_at=max(at, watch["last_run_at"] or 0), overdue=False)
    if watch["expect_ms"] or watch["due_at"]:
        await _schedule(tx, key)


async def _schedule(tx: Tx, key: str) -> None:
    watch = await _find(tx, key)
    assert watch is not None
    due_at = min(filter(None, _deadlines(watch, await _running(tx, key))), default=None)
    await tx.update("watches", {"watch_key": key}, due_at=due_at)


async def _running(tx: Tx, key: str) -> list[Row]:
    return await tx.rows(
        f"SELECT task_id, created_at FROM task_runs WHERE {_RUNNING} ORDER BY created_at, seq", key=key
    )


def _deadlines(watch: Row, running: list[Row]) -> tuple[int | None, int | None]:
    """Return when the oldest run counts as stuck, and when runs count as stopped. None for an alert already sent."""
    if not (expect := watch["expect_ms"]):
        return None, None
    # With a little slack, or an hourly job that is expected every hour would race its own alert.
    period = expect + min(expect // 10, MINUTE)
    is_stuck = any(run["task_id"] == watch["stuck_task_id"] for run in running)
    is_latest_running = any(run["created_at"] >= watch["last_run_at"] for run in running)
    return (
        running[0]["created_at"] + period if running and not is_stuck else None,
        None if watch["overdue"] or is_latest_running else watch["last_run_at"] + period,
    )


async def _recovery(tx: Tx, key: str, failures: int) -> str:
    text = f"It works again, after {plural(failures, 'failure')}."
    if not (others := await watch_hosts.failing(tx, key)):
        return text
    more = f" and {len(others) - _HOSTS_NAMED} more" if len(others) > _HOSTS_NAMED else ""
    return f"{text} It has not recovered on {', '.join(one_line(host, 64) for host in others[:_HOSTS_NAMED])}{more}."


async def _alert(tx: Tx, watch: Row, text: str) -> None:
    requester = watch["requested_by"]
    payload = NoticePayload(title=watch["title"], text=text, mentions=[requester])
    origin = tasks.origin_in(watch)
    await notices.enqueue(
        tx, NoticeKind.ALERT, payload, session_key=watch["requester_session_key"], requester=requester, origin=origin
    )


def _with_remark(payload: NoticePayload, remark: str) -> NoticePayload:
    return replace(payload, remark=f"{payload.remark} {remark}".strip())
