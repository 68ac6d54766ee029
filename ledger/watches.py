"""Recurring work that should be heard from only when it fails, recovers, or stops running."""

from dataclasses import replace

from ledger import notices, results, tasks
from ledger.notices import Facts, Kind
from ledger.tasks import NotifyPolicy, Status, Task
from ledger.text import plural
from ledger.timing import MINUTE, spell_duration
from ledger.transaction import Tx

# The first failure in a row is told, then the 3rd, the 9th, the 27th and so on.
_THINNING = 3


async def run_began(tx: Tx, task: Task, key: str, expect: int | None, *, is_watched: bool) -> None:
    """`expect` is how often it must run: 0 ends that, and None leaves it as it is."""
    if is_watched:
        await _keep(tx, task, key)
    if expect is not None:
        await tx.update("watches", {"watch_key": key}, expect_ms=expect or None)
    row = await tx.row("SELECT * FROM watches WHERE watch_key = :key", key=key)
    if row and row["overdue"] and expect != 0:
        await _alert(tx, key, f"It is running again, after {spell_duration(task.created_at - row['last_run_at'])}.")
    await _note_run(tx, key, task.created_at)


async def run_ended(tx: Tx, task: Task, facts: Facts) -> Task:
    """A silent task that is watched tells its failures and its recovery. Any other tells what its policy says."""
    assert task.watch_key is not None
    await _note_run(tx, task.watch_key, task.ended_at or tx.now)
    if task.notify_policy is not NotifyPolicy.SILENT:
        return await results.tell(tx, task, facts)
    news = await news_of(tx, task, task.watch_key, facts)
    return await results.tell(tx, task, news) if news else task


async def news_of(tx: Tx, task: Task, key: str, facts: Facts) -> Facts | None:
    """Count a result towards its run of failures, and give the notice that it earns, if any."""
    if task.status is Status.CANCELLED:
        return None
    await _keep(tx, task, key)
    before = await tx.value("SELECT failures FROM watches WHERE watch_key = :key", key=key)
    failures = before + 1 if task.status.is_failure else 0
    await tx.update("watches", {"watch_key": key}, failures=failures)
    if not failures:
        return _with_remark(facts, f"It works again, after {plural(before, 'failure')}.") if before else None
    if not is_worth_telling(failures):
        return None
    streak = f"{failures} failures in a row. " if failures > 1 else ""
    return _with_remark(facts, f"{streak}You will hear again when it recovers, or at failure {failures * _THINNING}.")


def is_worth_telling(in_a_row: int) -> bool:
    told_at = 1
    while told_at < in_a_row:
        told_at *= _THINNING
    return told_at == in_a_row


async def next_due_at(tx: Tx) -> int | None:
    at: int | None = await tx.value("SELECT min(due_at) FROM watches WHERE due_at IS NOT NULL")
    return at


async def tell_overdue(tx: Tx) -> None:
    for row in await tx.rows("SELECT * FROM watches WHERE due_at <= :now"):
        key = row["watch_key"]
        if await tx.value(f"SELECT 1 FROM task_runs WHERE {tasks.ACTIVE} AND watch_key = :key", key=key):
            await _note_run(tx, key, tx.now)
            continue
        await tx.update("watches", {"watch_key": key}, due_at=None, overdue=True)
        waited, expected = spell_duration(tx.now - row["last_run_at"]), spell_duration(row["expect_ms"])
        await _alert(tx, key, f"It has not run for {waited}, and is expected every {expected}.")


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


async def _note_run(tx: Tx, key: str, at: int) -> None:
    row = await tx.row("SELECT * FROM watches WHERE watch_key = :key", key=key)
    if row:
        at, expect = max(at, row["last_run_at"] or 0), row["expect_ms"]
        # With a little slack, or an hourly job that is expected every hour would race its own alert.
        due_at = expect and at + expect + min(expect // 10, MINUTE)
        await tx.update("watches", {"watch_key": key}, last_run_at=at, due_at=due_at, overdue=False)


async def _alert(tx: Tx, key: str, text: str) -> None:
    (row,) = await tx.rows("SELECT * FROM watches WHERE watch_key = :key", key=key)
    facts = Facts(title=row["title"], text=text, mentions=[row["requested_by"]])
    origin = tasks.origin_in(row)
    await notices.owe(
        tx, Kind.ALERT, facts, session_key=row["requester_session_key"], requester=row["requested_by"], origin=origin
    )


def _with_remark(facts: Facts, remark: str) -> Facts:
    return replace(facts, remark=f"{facts.remark} {remark}".strip())
