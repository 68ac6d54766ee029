import asyncio
from dataclasses import replace

import pytest

from bot.operations import retries
from bot.runtimes import cron
from ledger import approvals
from ledger.addresses import Origin
from ledger.cron import jobs, watches
from ledger.cron import runs as cron_runs
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.cron.schedule import Schedule
from ledger.errors import Conflict
from ledger.flows import records
from ledger.maintenance import sweep
from ledger.tasks import attempts, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import Lease
from ledger.tasks.records import Status
from ledger.timing import HOUR, MINUTE
from tests.support.ledgers import Desk


async def add(desk, every=HOUR, payload=None, **details):
    schedule = Schedule("UTC", every=every, start=desk.clock())
    return await desk.write(
        jobs.save,
        CronJob("backup", schedule, payload or Payload(PayloadKind.COMMAND, "true", "/"), "me", HOUR, **details),
    )


async def slots(desk, job):
    runs = await desk.read(cron_runs.runs_of, job, 1000)
    return [
        (run["status"], (run["slotAt"] - job.schedule.start) // MINUTE if "slotAt" in run else None)
        for run in reversed(runs)
    ]


async def run_now(shop, job):
    return await shop.desk.write(cron.run_now, await cron.prepare(shop.settings, job))


async def test_a_slot_fires_once_whoever_looks_and_even_if_the_clock_goes_back(desk, shop):
    job = await add(desk)
    desk.skip(HOUR)

    async def another_node():
        async with Desk(desk.database) as other:
            other.frozen_at = desk.clock()
            await cron.fire(other, shop.settings, job)

    await asyncio.gather(*(another_node() for _ in range(5)))
    await shop.run_next()
    desk.skip(-MINUTE)
    for enabled in (False, True):
        await desk.write(jobs.save, replace(job, enabled=enabled))
    desk.skip(MINUTE)
    await shop.tick()
    assert await slots(desk, job) == [("succeeded", 60)]
    (task,) = await desk.read(tasks.select, "TRUE")
    assert (task.runtime, task.notify_policy, task.delivery_status) == ("cron", "silent", "not_applicable")


@pytest.mark.parametrize(
    ("every", "down_for", "expected"),
    [
        (10, 35, [("missed", 10), ("running", 30)]),
        (1440, 1440 + 59, [("running", 1440)]),
        (1440, 1440 + 61, [("missed", 1440)]),
    ],
)
async def test_after_downtime_one_late_run_is_made_within_the_grace(desk, shop, every, down_for, expected):
    job = await add(desk, every * MINUTE)
    desk.skip(down_for * MINUTE)
    await shop.tick()
    assert await slots(desk, job) == expected
    assert desk.clock() < (await desk.read(jobs.find, "BACKUP")).next_run_at <= desk.clock() + every * MINUTE


async def test_a_run_still_going_skips_the_slot_and_a_run_by_hand_leaves_the_schedule_alone(desk, shop):
    job = await add(desk)
    await desk.write(cron.run_now, await cron.prepare(shop.settings, job))
    with pytest.raises(Conflict, match="still going"):
        await desk.write(cron.run_now, await cron.prepare(shop.settings, job))
    assert (await desk.read(jobs.find, job.job_id)).next_run_at == job.next_run_at
    desk.skip(HOUR)
    await shop.run_next()
    assert await slots(desk, job) == [("succeeded", None), ("skipped", 60)]


async def test_only_an_edit_of_the_schedule_counts_from_the_edit(desk):
    job = await add(desk)
    desk.skip(30 * MINUTE)
    assert (await desk.write(jobs.save, replace(job, announce=True))).next_run_at == job.next_run_at
    edited = await desk.write(jobs.save, replace(job, schedule=Schedule("UTC", every=2 * HOUR, start=desk.clock())))
    assert edited.next_run_at == desk.clock() + 2 * HOUR


@pytest.mark.parametrize("announce", [False, True])
async def test_a_hundred_failures_are_told_five_times_and_then_the_recovery(desk, shop, announce):
    await add(desk, announce=announce)
    told_after = []
    for number, status in enumerate([Status.FAILED] * 100 + [Status.SUCCEEDED] * 2, 1):
        desk.skip(HOUR)
        await shop.run_next(status)
        told_after += [number] * (len(await desk.notices()) - len(told_after))
    assert told_after == [1, 3, 9, 27, 81, 101] + [102] * announce
    told = await desk.notices()
    assert {notice.session_key for notice in told} == {"agent:main:direct:me"}
    assert (told[5].facts.remark, told[0].facts.retry) == ("It works again, after 100 failures.", True)


async def test_failures_go_to_the_failure_address_and_announcements_to_the_jobs(desk, shop):
    await add(desk, announce=True, origin=Origin.parse("slack:channel:C1"), failure_to=Origin.parse("telegram:-5"))
    for status in (Status.FAILED, Status.SUCCEEDED):
        desk.skip(HOUR)
        await shop.run_next(status)
    assert [(notice.facts.status, notice.address) for notice in await desk.notices()] == [
        ("failed", "telegram:-5"),
        ("succeeded", "telegram:-5"),
        ("succeeded", "slack:channel:C1"),
    ]


async def test_a_result_in_the_history_is_taken_before_a_run_is_called_lost(desk, shop):
    await add(desk)
    desk.skip(HOUR)
    attempt = await shop.claim()
    await desk.write(lambda tx: tx.run("UPDATE cron_runs SET status = 'succeeded', summary = 'done'"))
    task = await shop.end(attempt, Status.LOST)
    assert (task.status, task.terminal_summary) == ("succeeded", "done")


async def test_a_job_whose_file_has_gone_fails_with_the_cause(desk, shop):
    await add(desk, payload=Payload(PayloadKind.FLOW, str(shop.folder / "gone.yaml"), "/"))
    desk.skip(HOUR)
    await shop.tick()
    assert "gone.yaml cannot be read" in (await desk.notices())[0].facts.text


async def test_a_cron_run_ends_with_its_flow_and_its_retry_goes_on_from_the_failed_step(desk, shop):
    (shop.folder / "flow.yaml").write_text("steps: [{id: a, run: x}, {id: b, run: x}]")
    payload = Payload(PayloadKind.FLOW, str(shop.folder / "flow.yaml"), "/")
    job = await add(desk, payload=payload, failure_to=Origin.parse("slack:channel:C2"))
    desk.skip(HOUR)
    assert [await shop.run_next(), await shop.run_next(Status.FAILED)] == ["a", "b"]
    await shop.tick()
    (notice,) = await desk.notices()
    assert (notice.facts.title, notice.facts.text, await slots(desk, job)) == (
        "backup",
        "Step b: It broke.",
        [("failed", 60)],
    )
    flow = await desk.read(retries.what_to_retry, await desk.read(tasks.get, notice.task_id))
    await retries.retry_as_operator(desk, shop.settings, flow.ref)
    assert await shop.run_next() == "b"
    assert (await shop.fresh(flow)).status == (await desk.notices())[-1].facts.status == "succeeded"
    assert [(each.address, "works again" in each.facts.remark) for each in await desk.notices()] == [
        ("slack:channel:C2", False),
        ("slack:channel:C2", True),
    ]
    assert await slots(desk, job) == [("failed", 60), ("succeeded", None)]
    with pytest.raises(Conflict, match="already retried"):
        old = await desk.read(retries.what_to_retry, await desk.read(tasks.get, notice.task_id))
        await retries.retry_as_operator(desk, shop.settings, old.ref)


async def test_a_retry_needs_the_rights_for_what_the_job_is_now(desk, shop):
    job = await add(desk)
    run = await desk.write(cron.run_now, await cron.prepare(shop.settings, job))
    await desk.write(jobs.save, replace(job, payload=Payload(PayloadKind.JOB, "deploy", "/"), requested_by="ana"))
    assert await desk.read(retries.rights_for, run) == retries.Rights("deploy", None, "ana")


async def test_a_job_never_stops_working_in_silence(desk, shop):
    async def told():
        await shop.tick()
        return [notice.facts.text for notice in await desk.notices("kind <> 'approval'")]

    job = await add(desk)
    desk.skip(HOUR)
    hung = await shop.claim()
    for _ in range(4):
        desk.skip(HOUR)
        await shop.tick()
    assert await told() == [f"3 slots in a row were skipped, because one run is still going: {hung.task_id}, for 3h."]
    await desk.write(jobs.remove, job)
    await shop.end(hung, Status.FAILED)
    assert (await told())[1:] == ["It broke."]
    once = await desk.write(jobs.save, replace(job, schedule=Schedule("UTC", start=desk.clock() + HOUR), job_id=""))
    desk.skip(3 * HOUR)
    assert "because the service was down" in (await told())[2]
    (shop.folder / "flow.yaml").write_text("steps: [{id: a, approval: {timeout: 1h}}, {id: b, run: x}]")
    payload = Payload(PayloadKind.FLOW, str(shop.folder / "flow.yaml"), "/")
    gated = await desk.write(jobs.save, replace(once, payload=payload))
    await desk.write(cron.run_now, await cron.prepare(shop.settings, gated))
    await desk.write(approvals.mark_shown, (await desk.notices("kind = 'approval'"))[0].approval_id)
    desk.skip(HOUR)
    assert (await told())[3:] == ["Step a was not answered in time."]


async def test_a_blocked_flow_gives_way_to_the_next_run(desk, shop):
    (shop.folder / "flow.yaml").write_text("steps: [{id: a, run: x}, {id: b, run: x, stdin: $a.json}]")
    await add(desk, payload=Payload(PayloadKind.FLOW, str(shop.folder / "flow.yaml"), "/"))
    for _ in range(2):
        desk.skip(HOUR)
        await shop.run_next()
        await shop.tick()
    assert [flow.status for flow in await desk.read(records.select, "TRUE ORDER BY seq")] == ["cancelled", "blocked"]


async def test_cancelling_a_cron_run_cancels_its_waiting_flow(desk, shop):
    (shop.folder / "flow.yaml").write_text("steps: [{id: a, approval: required}, {id: b, run: x}]")
    job = await add(desk, payload=Payload(PayloadKind.FLOW, str(shop.folder / "flow.yaml"), "/"))
    await desk.change(transitions.cancel, await desk.write(cron.run_now, await cron.prepare(shop.settings, job)), "me")
    (flow,) = await desk.read(records.select, "TRUE")
    assert ((await shop.fresh(flow)).status, await desk.notices(), await desk.read(attempts.ready)) == (
        "cancelled",
        [],
        [],
    )


async def test_a_crontab_line_tells_only_failures_and_recovery_by_label(desk):
    for label, status in (
        ("a", Status.SUCCEEDED),
        ("a", Status.FAILED),
        ("b", Status.SUCCEEDED),
        ("a", Status.FAILED),
        ("a", Status.SUCCEEDED),
    ):
        await desk.ended(label=label, only_failures=True, status=status)
    assert [(notice.facts.title, notice.facts.status) for notice in await desk.notices()] == [
        ("a", "failed"),
        ("a", "succeeded"),
    ]


async def test_a_label_that_stops_running_is_told_once(desk):
    async def alerts_after(duration):
        desk.skip(duration)
        await desk.write(watches.tell_overdue)
        await sweep.sweep(desk)
        return [notice.facts.text for notice in await desk.notices("kind = 'alert'")]

    long_run = await desk.started(label="backup", expect_every=HOUR, lease=Lease(HOUR))
    assert await alerts_after(HOUR) == []
    await desk.finish(long_run)
    assert await alerts_after(HOUR) == []
    assert (
        await alerts_after(MINUTE)
        == await alerts_after(5 * HOUR)
        == ["It has not run for 1h 1m, and is expected every 1h."]
    )
    await desk.ended(label="backup", lease=Lease(HOUR))
    await desk.ended(label="backup", expect_every=0)
    assert (await alerts_after(9 * HOUR))[1:] == ["It is running again, after 6h 1m."]
