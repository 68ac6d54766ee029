import asyncio
from dataclasses import replace

import pytest

from bot.operations import retry
from bot.operations.access import COMMAND_LINE
from bot.runtimes import cron
from ledger.addresses import Origin
from ledger.checks import definitions
from ledger.checks import records as checks
from ledger.cron import jobs
from ledger.cron import runs as cron_runs
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.cron.schedule import Schedule
from ledger.delivery import question_copies
from ledger.errors import Conflict
from ledger.flows import records
from ledger.flows.lookup import find_task_or_flow
from ledger.tasks import attempts, transitions
from ledger.tasks import records as tasks
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, MINUTE
from tests.support.checks import pass_time, sent
from tests.support.ledgers import ClockedLedger


async def add(ledger, every=HOUR, payload=None, name="backup", **details):
    schedule = Schedule("UTC", every=every, start=ledger.clock())
    return await ledger.write(
        jobs.save,
        CronJob(name, schedule, payload or Payload(PayloadKind.COMMAND, "true", "/"), "me", HOUR, **details),
    )


async def slots(ledger, job):
    runs = await ledger.read(cron_runs.runs_of, job, 1000)
    return [
        (run["status"], (run["slotAt"] - job.schedule.start) // MINUTE if "slotAt" in run else None)
        for run in reversed(runs)
    ]


async def run_now(simulator, job):
    return await simulator.ledger.write(cron.run_now, await cron.prepare(simulator.settings, job))


async def test_a_slot_fires_once_whoever_looks_and_even_if_the_clock_goes_back(ledger, simulator):
    job = await add(ledger)
    ledger.skip(HOUR)

    async def another_node():
        async with ClockedLedger(ledger.database) as other:
            other.frozen_at = ledger.clock()
            await cron.fire(other, simulator.settings, job)

    await asyncio.gather(*(another_node() for _ in range(5)))
    await simulator.run_next()
    ledger.skip(-MINUTE)
    for enabled in (False, True):
        await ledger.write(jobs.save, replace(job, enabled=enabled))
    ledger.skip(MINUTE)
    await simulator.tick()
    assert await slots(ledger, job) == [("succeeded", 60)]
    (task,) = await ledger.read(tasks.select, "TRUE")
    assert (task.runtime, task.notify_policy, task.delivery_status) == ("cron", "silent", "not_applicable")


@pytest.mark.parametrize(
    ("every", "down_for", "expected"),
    [
        (10, 35, [("missed", 10), ("running", 30)]),
        (1440, 1440 + 59, [("running", 1440)]),
        (1440, 1440 + 61, [("missed", 1440)]),
    ],
)
async def test_after_downtime_one_late_run_is_made_within_the_grace(ledger, simulator, every, down_for, expected):
    job = await add(ledger, every * MINUTE)
    ledger.skip(down_for * MINUTE)
    await simulator.tick()
    assert await slots(ledger, job) == expected
    assert ledger.clock() < (await ledger.read(jobs.find, "BACKUP")).next_run_at <= ledger.clock() + every * MINUTE


async def test_a_run_still_going_skips_the_slot_and_a_run_by_hand_leaves_the_schedule_alone(ledger, simulator):
    job = await add(ledger)
    await ledger.write(cron.run_now, await cron.prepare(simulator.settings, job))
    with pytest.raises(Conflict, match="still going"):
        await ledger.write(cron.run_now, await cron.prepare(simulator.settings, job))
    assert (await ledger.read(jobs.find, job.job_id)).next_run_at == job.next_run_at
    ledger.skip(HOUR)
    await simulator.run_next()
    assert await slots(ledger, job) == [("succeeded", None), ("skipped", 60)]


async def test_only_an_edit_of_the_schedule_counts_from_the_edit(ledger):
    job = await add(ledger)
    ledger.skip(30 * MINUTE)
    assert (await ledger.write(jobs.save, replace(job, announce=True))).next_run_at == job.next_run_at
    edited = await ledger.write(jobs.save, replace(job, schedule=Schedule("UTC", every=2 * HOUR, start=ledger.clock())))
    assert edited.next_run_at == ledger.clock() + 2 * HOUR


@pytest.mark.parametrize("announce", [False, True])
async def test_failures_in_a_row_are_one_alert_and_then_the_recovery(ledger, simulator, announce):
    await add(ledger, announce=announce)
    for status in [Status.FAILED] * 10 + [Status.SUCCEEDED] * 2:
        ledger.skip(HOUR)
        await simulator.run_next(status)
        told = await sent(ledger)
    assert {notice.session_key for notice in told} == {"agent:main:direct:me"}
    assert [notice.payload.status for notice in told] == ["failed", "succeeded", *[None, "succeeded"] * announce]
    assert told[0].payload.retry
    assert "down for 10h" in told[1 + announce].payload.remark


async def test_failures_go_to_the_failure_address_and_announcements_to_the_jobs(ledger, simulator):
    await add(ledger, announce=True, origin=Origin.parse("slack:channel:C1"), failure_to=Origin.parse("telegram:-5"))
    for status in (Status.FAILED, Status.SUCCEEDED):
        ledger.skip(HOUR)
        await simulator.run_next(status)
        await sent(ledger)
    assert [(notice.payload.status, notice.address) for notice in await ledger.notices()] == [
        ("failed", "telegram:-5"),
        ("succeeded", "slack:channel:C1"),
        (None, "telegram:-5"),
    ]


async def test_a_result_in_the_history_is_taken_before_a_run_is_called_lost(ledger, simulator):
    await add(ledger)
    ledger.skip(HOUR)
    attempt = await simulator.claim()
    await ledger.write(lambda tx: tx.run("UPDATE cron_runs SET status = 'succeeded', summary = 'done'"))
    task = await simulator.end(attempt, Status.LOST)
    assert (task.status, task.terminal_summary) == ("succeeded", "done")


async def test_a_job_whose_file_has_gone_fails_with_the_cause(ledger, simulator):
    await add(ledger, payload=Payload(PayloadKind.FLOW, str(simulator.folder / "gone.yaml"), "/"))
    ledger.skip(HOUR)
    await simulator.tick()
    assert "gone.yaml cannot be read" in (await sent(ledger))[0].payload.text


async def test_a_cron_run_ends_with_its_flow_and_its_retry_goes_on_from_the_failed_step(ledger, simulator):
    (simulator.folder / "flow.yaml").write_text("steps: [{id: a, run: x}, {id: b, run: x}]")
    payload = Payload(PayloadKind.FLOW, str(simulator.folder / "flow.yaml"), "/")
    job = await add(ledger, payload=payload, failure_to=Origin.parse("slack:channel:C2"))
    ledger.skip(HOUR)
    assert [await simulator.run_next(), await simulator.run_next(Status.FAILED)] == ["a", "b"]
    await simulator.tick()
    (notice,) = await sent(ledger)
    assert (notice.payload.title, notice.payload.text, await slots(ledger, job)) == (
        "backup",
        "Step b: It broke.",
        [("failed", 60)],
    )
    flow = await ledger.read(retry.what_to_retry, await ledger.read(tasks.get, notice.task_id))
    await retry.retry(ledger, simulator.settings, COMMAND_LINE, flow.ref, find_task_or_flow)
    assert await simulator.run_next() == "b"
    assert (await simulator.fresh(flow)).status == (await sent(ledger))[-1].payload.status == "succeeded"
    assert [(each.address, "works again" in each.payload.remark) for each in await ledger.notices()] == [
        ("slack:channel:C2", False),
        ("slack:channel:C2", True),
    ]
    assert await slots(ledger, job) == [("failed", 60), ("succeeded", None)]
    with pytest.raises(Conflict, match="already retried"):
        old = await ledger.read(retry.what_to_retry, await ledger.read(tasks.get, notice.task_id))
        await retry.retry(ledger, simulator.settings, COMMAND_LINE, old.ref, find_task_or_flow)


async def test_a_retry_needs_the_rights_for_what_the_job_is_now(ledger, simulator):
    job = await add(ledger)
    run = await ledger.write(cron.run_now, await cron.prepare(simulator.settings, job))
    await ledger.write(jobs.save, replace(job, payload=Payload(PayloadKind.JOB, "deploy", "/"), requested_by="ana"))
    assert await ledger.read(retry.rights_for, run) == retry.Rights("deploy", None, "ana")


async def test_a_job_never_stops_working_in_silence(ledger, simulator):
    async def told():
        await simulator.tick()
        return [notice.payload.text for notice in await sent(ledger) if notice.kind != "approval"]

    job = await add(ledger)
    ledger.skip(HOUR)
    hung = await simulator.claim()
    for _ in range(4):
        ledger.skip(HOUR)
        await simulator.tick()
    assert await told() == [f"2 slots in a row were skipped, because one run is still going: {hung.task_id}, for 2h."]
    await ledger.write(jobs.remove, job)
    await simulator.end(hung, Status.FAILED)
    assert (await told())[1:] == ["It broke."]
    await ledger.write(jobs.save, replace(job, schedule=Schedule("UTC", start=ledger.clock() + HOUR), job_id=""))
    ledger.skip(3 * HOUR)
    assert "because the service was down" in (await told())[2]
    (simulator.folder / "flow.yaml").write_text("steps: [{id: a, approval: {timeout: 1h}}, {id: b, run: x}]")
    payload = Payload(PayloadKind.FLOW, str(simulator.folder / "flow.yaml"), "/")
    gated = await add(ledger, DAY, payload, name="gated")
    await ledger.write(cron.run_now, await cron.prepare(simulator.settings, gated))
    await ledger.write(question_copies.mark_shown, (await ledger.notices("kind = 'approval'"))[0].approval_id)
    ledger.skip(HOUR)
    assert (await told())[3:] == ["Step a was not answered in time."]


@pytest.mark.parametrize("has_started", [True, False])
async def test_a_run_that_had_to_wait_is_timed_from_its_start(ledger, simulator, has_started):
    await add(ledger, 3 * HOUR)
    ledger.skip(3 * HOUR)
    await simulator.tick()
    ledger.skip(2 * HOUR)
    if has_started:
        await ledger.change(transitions.start, await simulator.claim())
    ledger.skip(HOUR)
    await simulator.tick()
    assert ["still waiting to start" in each.payload.text for each in await sent(ledger)] == [True] * (not has_started)


async def test_a_blocked_flow_gives_way_to_the_next_run(ledger, simulator):
    (simulator.folder / "flow.yaml").write_text("steps: [{id: a, run: x}, {id: b, run: x, stdin: $a.json}]")
    await add(ledger, payload=Payload(PayloadKind.FLOW, str(simulator.folder / "flow.yaml"), "/"))
    for _ in range(2):
        ledger.skip(HOUR)
        await simulator.run_next()
        await simulator.tick()
    assert [flow.status for flow in await ledger.read(records.select, "TRUE ORDER BY seq")] == ["cancelled", "blocked"]


async def test_cancelling_a_cron_run_cancels_its_waiting_flow(ledger, simulator):
    (simulator.folder / "flow.yaml").write_text("steps: [{id: a, approval: required}, {id: b, run: x}]")
    job = await add(ledger, payload=Payload(PayloadKind.FLOW, str(simulator.folder / "flow.yaml"), "/"))
    await ledger.change(
        transitions.cancel, await ledger.write(cron.run_now, await cron.prepare(simulator.settings, job)), "me"
    )
    (flow,) = await ledger.read(records.select, "TRUE")
    assert ((await simulator.fresh(flow)).status, await ledger.notices(), await ledger.read(attempts.ready)) == (
        "cancelled",
        [],
        [],
    )


@pytest.mark.parametrize(
    ("every", "down_for", "words"),
    [
        (DAY, DAY + 61 * MINUTE, ["UTC, because the service was down", "Its next run is at", "taskbell cron run u"]),
        (DAY, 3 * DAY + 2 * HOUR, ["or at later times", "Its next run is at"]),
        (HOUR, 5 * HOUR, ["or at later times", "Its schedule goes on from"]),
        (DAY, DAY + 59 * MINUTE, None),
        (MINUTE, 10 * MINUTE, None),
    ],
)
async def test_a_slot_that_is_missed_beyond_its_grace_is_told_once(ledger, simulator, every, down_for, words):
    job = await add(ledger, every)
    ledger.skip(down_for)
    await simulator.tick()
    await simulator.tick()
    alerts = await sent(ledger)
    assert len(alerts) == bool(words)
    if words:
        assert all(part in alerts[0].payload.text for part in (job.schedule.written(job.next_run_at), *words))


async def test_a_daily_job_that_hangs_is_told_at_its_first_skipped_slot(ledger, simulator):
    await add(ledger, DAY)
    ledger.skip(DAY)
    hung = await simulator.claim()
    ledger.skip(DAY)
    await simulator.tick()
    (alert,) = await sent(ledger)
    assert alert.payload.text == f"A slot was skipped, because one run is still going: {hung.task_id}, for 1d."


async def test_a_run_is_timed_from_its_start_and_not_while_it_waits(ledger, simulator):
    job = await add(ledger, DAY)
    await ledger.write(definitions.edit, await ledger.read(checks.of_job, job.job_id), max_run=HOUR)
    await run_now(simulator, job)
    await pass_time(ledger, 5 * HOUR + MINUTE)
    await simulator.claim()
    await pass_time(ledger, HOUR - MINUTE)
    assert await sent(ledger) == []
    await pass_time(ledger, MINUTE)
    assert len(await sent(ledger)) == 1


async def test_nobody_is_reminded_of_a_job_that_is_switched_off(ledger, simulator):
    job = await add(ledger)
    ledger.skip(HOUR)
    await simulator.run_next(Status.FAILED)
    await ledger.write(jobs.save, replace(job, enabled=False))
    await sent(ledger)
    ledger.skip(3 * DAY)
    assert len(await sent(ledger)) == 1
