"""Writes that share a commit behave as if each had been made alone, with far fewer statements."""

import asyncio
import random

import pytest

from bot.operations import task_reports
from bot.operations.calls import Caller
from bot.operations.task_reports import Advance, Create, Finish, Start
from ledger.errors import Invalid
from ledger.store.batch import Batch
from ledger.tasks import creation, listing, timeline, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import NewTask
from ledger.tasks.ownership import Requester
from tests.support.ledgers import ClockedLedger

OPERATOR = Caller()


def creating(key=None, **body):
    return task_reports.create, (OPERATOR, Create.model_validate({"task": "work", "to": "telegram:111", **body}), key)


async def count_statements(ledger, size, monkeypatch):
    statements, checked = [], Batch._checked
    with monkeypatch.context() as patch:
        patch.setattr(Batch, "_checked", lambda batch, statement: statements.append(1) or checked(batch, statement))
        made = await ledger.write_together([creating(f"{size} {n}", leaseSeconds=60, host="a") for n in range(size)])
        for operation, body in ((task_reports.start, Start()), (task_reports.finish, Finish(status="succeeded"))):
            await ledger.write_together([(operation, (OPERATOR, task.task_id, body)) for task, _ in made])
    return len(statements)


async def test_a_hundred_lifecycles_take_no_more_statements_than_two(ledger, monkeypatch):
    await ledger.new()
    assert await count_statements(ledger, 100, monkeypatch) == await count_statements(ledger, 2, monkeypatch)
    assert len(await ledger.notices()) == 102


async def test_rows_that_are_written_together_keep_their_own_values_and_order(ledger):
    numbers = range(64 + 16 + 4 + 3)  # SQLite is sent some in statements of each size.
    made = await ledger.write_together([creating(label=f"part {n}" if n % 2 else None) for n in numbers])
    ending = [(task.task_id, Finish(status="failed", error=f"error {n}")) for n, (task, _) in enumerate(made)]
    await ledger.write_together([(task_reports.finish, (OPERATOR, *call)) for call in reversed(ending)])
    stored = await ledger.read(tasks.select, "TRUE ORDER BY seq")
    assert [(task.label, task.error) for task in stored] == [
        (f"part {n}" if n % 2 else None, f"error {n}") for n in numbers
    ]
    told = await ledger.read(lambda tx: tx.column("SELECT task_id FROM notices ORDER BY id DESC"))
    assert told == [task.task_id for task in stored]
    assert (await ledger.read(listing.counts)).failures == len(numbers)


async def test_a_key_that_one_write_frees_can_be_taken_by_another_in_its_commit(ledger):
    ((first, _),) = await ledger.write_together([creating("key")])

    async def pass_key_on(tx):
        await tasks.update(tx, first, idempotency_key=None)
        return await creation.create(tx, NewTask("next", Requester(idempotency_key="key")))

    second = await ledger.write(pass_key_on)
    assert (await ledger.read(tasks.with_key, first.created_by, "key")).task_id == second.task_id != first.task_id


@pytest.mark.parametrize("has_been_sent", [False, True])
async def test_a_failed_write_is_undone_in_the_cache_too(ledger, has_been_sent):
    task = await ledger.new()

    async def cancel_then_fail(tx):
        await transitions.cancel(tx, await tasks.get(tx, task.task_id), "me")
        await creation.create(tx, NewTask("undone", Requester(idempotency_key="key")))
        if has_been_sent:
            assert await listing.count(tx, listing.Filter()) == 2
        raise Invalid("no")

    starting = task_reports.start, (OPERATOR, task.task_id, Start())
    _, failure, seen, (_, is_new) = await ledger.write_together(
        [starting, (cancel_then_fail, ()), (tasks.get, (task.task_id,)), creating("key")]
    )
    assert (type(failure), seen.status, is_new) == (Invalid, "running", True)
    assert (await ledger.fresh(task), await ledger.events(task)) == (seen, ["created", "started"])


async def test_a_row_that_the_database_refuses_fails_only_its_own_write(ledger):
    outcomes = await ledger.write_together([creating(), (timeline.record, ("no such task", "started")), creating()])
    assert [isinstance(outcome, Exception) for outcome in outcomes] == [False, True, False]
    assert await ledger.read(listing.count, listing.Filter()) == 2


async def test_a_new_task_never_takes_an_id_that_is_in_use(ledger, monkeypatch):
    ids = iter([(await ledger.new()).task_id, "bbbbbb", "bbbbbb", "cccccc", "dddddd"])
    monkeypatch.setattr(tasks, "new_id", lambda: next(ids))
    made = await ledger.write_together([creating()] * 3)
    assert {task.task_id for task, _ in made} == {"bbbbbb", "cccccc", "dddddd"}


async def test_a_read_sees_one_snapshot(ledger):
    task = await ledger.new()

    async def around_a_write(tx):
        before = await listing.count(tx, listing.Filter())
        await ledger.finish(task)
        await ledger.new()
        return before, await listing.count(tx, listing.Filter()), (await tasks.get(tx, task.task_id)).status

    assert await ledger.read(around_a_write) == (1, 1, "queued")


async def test_a_long_read_can_be_cancelled_and_frees_its_connection(sqlite_ledger):
    endless = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers) SELECT max(n) FROM numbers"
    for _ in range(10):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sqlite_ledger.read(lambda tx: tx.value(endless)), 0.02)
    assert (await sqlite_ledger.fresh(await sqlite_ledger.new())).status == "queued"


async def _by_key(tx, operation, key, *body):
    task = await creation.with_key(tx, OPERATOR.creator, key)
    return await operation(tx, OPERATOR, task.task_id if task else "unknown", *body)


def random_writes(seed):
    choose = random.Random(seed).choice
    for _ in range(150):
        key, status = choose("abcdefghijklmnopqrst"), choose(["succeeded", "failed", "lost", "lost"])
        policy = choose(["silent", "done_only", "state_changes"])
        yield choose(
            [
                creating(key, runId=key, notifyPolicy=policy, runtime=choose(["cli", "acp"]), leaseSeconds=9),
                creating(key, runId=key, status=choose(["running", status]), onlyFailures=choose([True, False])),
                (_by_key, (task_reports.start, key, Start())),
                (_by_key, (task_reports.advance, key, Advance(text=choose("xy")))),
                (_by_key, (task_reports.finish, key, Finish(status=status))),
                (task_reports.cancel, (OPERATOR, f"{key}{choose(['', '!', '!'])}")),
            ]
        )


async def _history(tx):
    columns = "run_id, status, delivery_status, idempotency_key, progress_summary, lease_expires_at, ended_at"
    parts = ("task_events", "notices", "task_delivery_state")
    counts = ", ".join(f"(SELECT count(*) FROM {table} WHERE task_id = task_runs.task_id)" for table in parts)
    return [tuple(row) for row in await tx.rows(f"SELECT {columns}, {counts} FROM task_runs ORDER BY seq")]


@pytest.mark.parametrize("seed", range(3))
async def test_writes_in_one_batch_end_as_they_do_one_by_one(empty_database, seed, monkeypatch):
    ends = []
    for batches in ([list(random_writes(seed))], [[write] for write in random_writes(seed)]):
        monkeypatch.setattr(tasks, "_ID_LETTERS", "z")  # No key is then the start of an id.
        async with ClockedLedger(empty_database()) as ledger:
            ledger.frozen_at = 1_800_000_000_000
            outcomes = [type(outcome) for writes in batches for outcome in await ledger.write_together(writes)]
            ends.append((outcomes, await ledger.read(_history)))
    assert ends[0] == ends[1]
    assert len(ends[0][1]) > 10
