"""What a reporter token may store."""

import io
from dataclasses import replace

import pytest

from bot.operations import flow_reports, task_reports
from bot.operations.task_reports import Advance, Caller, Create, Finish
from ledger.errors import TooLarge
from ledger.limits import Limits
from ledger.maintenance import sweep
from ledger.people import quotas, tokens
from ledger.tasks.records import Status
from ledger.timing import DAY

KIB = 1024


@pytest.fixture
async def reporter(desk):
    desk.current_rules = replace(desk.current_rules, limits=Limits(token_storage_mib=1))
    return Caller(await desk.read(tokens.identify, await desk.write(tokens.add, "ci", "me", [])))


async def create(desk, caller, text="work", key=None):
    return (await desk.write(task_reports.create, caller, Create(task=text), key))[0].task_id


async def upload(desk, caller, task_id, name, size):
    await task_reports.store_file(desk, caller, task_id, name, io.BytesIO(bytes(size)))


async def test_files_stop_at_the_quota_and_the_token_is_still_heard(desk, reporter):
    task_id = await create(desk, reporter)
    await upload(desk, reporter, task_id, "a", 900 * KIB)
    await upload(desk, reporter, task_id, "a", 1020 * KIB)
    with pytest.raises(TooLarge, match="quota of 1 MiB"):
        await upload(desk, reporter, task_id, "b", 4 * KIB)
    await upload(desk, Caller(), await create(desk, Caller()), "b", 2048 * KIB)
    for name in (task_id, await create(desk, reporter)):
        ended = await desk.write(task_reports.finish, reporter, name, Finish(status="failed", error="e" * 5000))
        assert ended.error == "e" * 5000


async def test_text_stops_too_and_open_tasks_can_still_finish(desk, reporter):
    made = [await create(desk, reporter, "é " * 80 * KIB, str(n)) for n in range(5)]
    with pytest.raises(TooLarge, match="token_storage_mib"):
        await create(desk, reporter)
    with pytest.raises(TooLarge):
        await desk.write(flow_reports.create, reporter, flow_reports.CreateFlow(goal="g", controllerId="c"), None)
    assert await create(desk, reporter, key="0") == made[0]
    before = await desk.read(quotas.used, reporter.creator)
    for n in range(20):
        await desk.write(task_reports.advance, reporter, made[0], Advance(text=str(n), output="o " * 4000))
        ended = await desk.write(
            task_reports.finish, reporter, made[0], Finish(status="failed", error=f"{n} " * 99_999)
        )
    assert (ended.status, ended.error[:3]) == (Status.FAILED, "0 0")
    assert ended.error.endswith("storage quota is used up.)")
    assert await desk.read(quotas.used, reporter.creator) < before + 8 * KIB


async def test_pruning_gives_back_every_byte(desk, reporter):
    task_id = await create(desk, reporter, "é" * 1000)
    body = flow_reports.CreateFlow(goal="g", controllerId="c", stateJson={"a": "b" * 9000})
    flow, _ = await desk.write(flow_reports.create, reporter, body, None)
    for size in (5000, 100):
        await upload(desk, reporter, task_id, "a", size)
        await desk.write(task_reports.advance, reporter, task_id, Advance(text="t" * size, output="o" * size))
    await desk.write(task_reports.finish, reporter, task_id, Finish(status="succeeded", summary="s" * 7000))
    await desk.write(flow_reports.cancel, reporter, flow.flow_id)
    assert await desk.read(quotas.used, reporter.creator) > 18_000
    desk.skip(60 * DAY)
    await sweep.sweep(desk)
    assert await desk.read(quotas.used, reporter.creator) == 0
