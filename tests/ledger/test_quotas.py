"""What a reporter token may store."""

import io
from dataclasses import replace

import pytest

from bot.operations import flow_reports, task_reports
from bot.operations.calls import Caller
from bot.operations.cancel import cancel
from bot.operations.task_reports import Advance, Create, Finish
from ledger.errors import TooLarge
from ledger.flows import lookup
from ledger.limits import Limits
from ledger.maintenance import sweep
from ledger.people import quotas, tokens
from ledger.tasks.records import Status
from ledger.timing import DAY

KIB = 1024


@pytest.fixture
async def reporter(ledger):
    ledger.current_rules = replace(ledger.current_rules, limits=Limits(token_storage_mib=1))
    return Caller(await ledger.read(tokens.identify, await ledger.write(tokens.add, "ci", "me", [])))


async def create(ledger, caller, text="work", key=None):
    return (await ledger.write(task_reports.create, caller, Create(task=text), key))[0].task_id


async def upload(ledger, caller, task_id, name, size):
    await task_reports.store_file(ledger, caller, task_id, name, io.BytesIO(bytes(size)))


async def test_files_stop_at_the_quota_and_the_token_is_still_heard(ledger, reporter):
    task_id = await create(ledger, reporter)
    await upload(ledger, reporter, task_id, "a", 900 * KIB)
    await upload(ledger, reporter, task_id, "a", 1020 * KIB)
    with pytest.raises(TooLarge, match="quota of 1 MiB"):
        await upload(ledger, reporter, task_id, "b", 4 * KIB)
    await upload(ledger, Caller(), await create(ledger, Caller()), "b", 2048 * KIB)
    for name in (task_id, await create(ledger, reporter)):
        ended = await ledger.write(task_reports.finish, reporter, name, Finish(status="failed", error="e" * 5000))
        assert ended.error == "e" * 5000


async def test_text_stops_too_and_open_tasks_can_still_finish(ledger, reporter):
    made = [await create(ledger, reporter, "é " * 80 * KIB, str(n)) for n in range(5)]
    with pytest.raises(TooLarge, match="token_storage_mib"):
        await create(ledger, reporter)
    with pytest.raises(TooLarge):
        await ledger.write(flow_reports.create, reporter, flow_reports.CreateFlow(goal="g", controllerId="c"), None)
    assert await create(ledger, reporter, key="0") == made[0]
    before = await ledger.read(quotas.used, reporter.creator)
    for n in range(20):
        await ledger.write(task_reports.advance, reporter, made[0], Advance(text=str(n), output="o " * 4000))
        ended = await ledger.write(
            task_reports.finish, reporter, made[0], Finish(status="failed", error=f"{n} " * 99_999)
        )
    assert (ended.status, ended.error[:3]) == (Status.FAILED, "0 0")
    assert ended.error.endswith("storage quota is used up.)")
    assert await ledger.read(quotas.used, reporter.creator) < before + 8 * KIB


async def test_pruning_gives_back_every_byte(ledger, reporter):
    task_id = await create(ledger, reporter, "é" * 1000)
    body = flow_reports.CreateFlow(goal="g", controllerId="c", stateJson={"a": "b" * 9000})
    flow, _ = await ledger.write(flow_reports.create, reporter, body, None)
    for size in (5000, 100):
        await upload(ledger, reporter, task_id, "a", size)
        await ledger.write(task_reports.advance, reporter, task_id, Advance(text="t" * size, output="o" * size))
    await ledger.write(task_reports.finish, reporter, task_id, Finish(status="succeeded", summary="s" * 7000))
    await ledger.write(cancel, reporter.access, flow.flow_id, lookup.find)
    assert await ledger.read(quotas.used, reporter.creator) > 18_000
    ledger.skip(60 * DAY)
    await sweep.sweep(ledger)
    assert await ledger.read(quotas.used, reporter.creator) == 0
