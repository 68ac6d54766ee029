import io

import pytest

from bot.operations import task_reports
from bot.operations.calls import Caller
from bot.operations.task_reports import Advance
from ledger import file_transfers
from ledger.errors import NotFound
from ledger.maintenance import audit, sweep
from ledger.tasks import files, leases, listing, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import Lease
from ledger.tasks.records import NotifyPolicy, Status
from ledger.tasks.transitions import Progress
from ledger.timing import DAY, HOUR, MINUTE, SECOND

LEASE = Lease(30 * SECOND, "operator", "laptop", 4242)


async def status_after_sweep(ledger, task):
    await sweep.sweep(ledger)
    return (await ledger.fresh(task)).status


async def exists(ledger, task):
    try:
        return bool(await ledger.fresh(task))
    except NotFound:
        return False


async def findings(ledger):
    return [(finding.severity, finding.code) for finding in await ledger.read(audit.findings)]


async def lost_task(ledger, **details):
    task = await ledger.started(to="telegram:111", lease=LEASE, **details)
    await ledger.serve_for(6 * MINUTE)
    assert await status_after_sweep(ledger, task) == "lost"
    return await ledger.fresh(task)


async def test_a_cancel_that_nobody_hears_says_that_the_work_may_go_on(ledger):
    silent = await ledger.started(to="telegram:111", lease=LEASE)
    ledger.skip(2 * MINUTE)
    for task in (silent, await ledger.started(to="telegram:111", lease=LEASE)):
        await ledger.write(transitions.cancel, task, "ana")
    assert [notice.payload.text for notice in await ledger.notices()] == [
        "Cancelled by ana. Its reporter has not answered for 2m, so the work may go on until it does.",
        "Cancelled by ana.",
    ]


async def test_a_task_is_lost_five_minutes_after_its_lease(ledger):
    task = await ledger.started(lease=LEASE)
    await ledger.serve_for(5 * MINUTE + 29 * SECOND)
    assert await status_after_sweep(ledger, task) == "running"
    await ledger.serve_for(2 * SECOND)
    assert await status_after_sweep(ledger, task) == "lost"
    assert "pid 4242" in (await ledger.fresh(task)).error


async def test_a_quiet_task_with_a_live_lease_is_never_lost_and_has_no_default_timeout(ledger):
    task = await ledger.started(lease=Lease(DAY))
    for _ in range(3):
        await ledger.serve_for(20 * HOUR)
        await ledger.change(transitions.advance, task, Progress())
        assert await status_after_sweep(ledger, task) == "running"
    assert await findings(ledger) == [("warn", "stale_running")]


async def test_time_without_a_service_counts_against_no_lease(ledger):
    task = await ledger.started(lease=LEASE)
    await ledger.serve_for(MINUTE)
    ledger.skip(2 * DAY)
    assert await status_after_sweep(ledger, task) == "running"
    await ledger.check_in()
    assert await status_after_sweep(ledger, task) == "running"
    await ledger.serve_for(5 * MINUTE)
    assert await status_after_sweep(ledger, task) == "lost"


async def test_work_without_a_lease_times_out_after_a_day_and_takes_its_children(ledger):
    task = await ledger.started()
    child = await ledger.started(parent=task, lease=Lease(3 * DAY))
    await ledger.serve_for(DAY - 1)
    assert await ledger.read(leases.count_overdue) == 0
    await ledger.serve_for(1)
    assert (await status_after_sweep(ledger, task), (await ledger.fresh(child)).status) == ("timed_out", "cancelled")


@pytest.mark.parametrize("given_up_as", ["lost", "timed_out"])
async def test_a_result_that_comes_late_is_told_once(ledger, given_up_as):
    task = await ledger.started(to="telegram:111", lease=LEASE if given_up_as == "lost" else None, timeout=HOUR)
    await ledger.serve_for(10 * MINUTE if given_up_as == "lost" else HOUR)
    await sweep.sweep(ledger)
    await ledger.accept_at("telegram:111")
    for summary in ("done", "done", "done, really"):
        task = await ledger.finish(task, summary=summary)
    assert (task.status, task.delivery_status) == (given_up_as, "pending")
    assert [notice.payload.status for notice in await ledger.notices()] == [given_up_as, "succeeded"]


async def test_a_late_result_of_a_silent_task_is_not_told(ledger):
    await ledger.finish(await lost_task(ledger, notify_policy=NotifyPolicy.SILENT))
    assert await ledger.notices() == []


async def test_a_reporter_that_comes_back_goes_on_as_one_new_linked_task(ledger):
    lost = await lost_task(ledger, idempotency_key="run")
    for _ in range(2):
        new = await ledger.write(task_reports.advance, Caller(), lost.task_id, Advance(text="still here"))
    assert (new.status, new.parent_task_id, new.origin, new.progress_summary) == (
        "running",
        lost.task_id,
        lost.origin,
        "still here",
    )
    assert (await ledger.new(idempotency_key="run")).task_id == new.task_id
    await ledger.write(task_reports.finish, Caller(), lost.task_id, task_reports.Finish(status="succeeded"))
    assert [(await ledger.fresh(task)).status for task in (lost, new)] == ["lost", "succeeded"]
    assert await ledger.read(listing.count, listing.Filter()) == 2


async def test_retention(ledger):
    lost = await lost_task(ledger)
    told, owed = await ledger.ended(to="telegram:111"), await ledger.ended(to="telegram:222")
    await file_transfers.store(ledger, told.task_id, files.LOG, io.BytesIO(b"log"))
    await ledger.accept_at("telegram:111")
    await ledger.accept_at("telegram:111")
    for days, kept in ((1, [False, True, True]), (6, [False, False, True]), (24, [False, False, False])):
        ledger.skip(days * DAY)
        preview = await ledger.read(sweep.preview)
        assert preview == await sweep.sweep(ledger) == sweep.Swept(0, 0, 1)
        assert [await exists(ledger, task) for task in (lost, told, owed)] == kept
    for table in ("task_events", "task_file_chunks", "notices", "messages", "message_notices", "audiences"):
        assert await ledger.read(lambda tx, table=table: tx.value(f"SELECT count(*) FROM {table}")) == 0


async def test_the_sweep_gets_through_more_than_one_batch(ledger):
    count = 2 * sweep._PRUNED_AT_ONCE + 1
    for _ in range(count):
        await ledger.ended(notify_policy=NotifyPolicy.SILENT)
    ledger.skip(8 * DAY)
    assert (await sweep.sweep(ledger)).pruned == count
    assert await ledger.read(tasks.select, "TRUE") == []


async def test_healthy_use_gives_no_findings(ledger):
    await ledger.ended(to="telegram:111", status=Status.FAILED)
    await ledger.accept_at("telegram:111")
    await ledger.new(timeout=2 * HOUR)
    await ledger.started(timeout=2 * HOUR)
    chatty = await ledger.started(lease=LEASE)
    await ledger.serve_for(HOUR)
    await ledger.change(transitions.advance, chatty, Progress(output="a line"))
    assert await findings(ledger) == []


async def test_every_finding_comes_with_errors_first_then_the_oldest(ledger):
    async def altered(task, **values):
        await ledger.write(tasks.update, task, **values)

    async def silent():
        ledger.skip(SECOND)
        return await ledger.ended(notify_policy=NotifyPolicy.SILENT)

    await ledger.new()
    await altered(await silent(), cleanup_after=None)
    await altered(await silent(), ended_at=1)
    await altered(await silent(), delivery_status="failed", notify_policy="done_only")
    await altered(await silent(), status="lost")
    ledger.skip(SECOND)
    await ledger.ended(to="telegram:111")
    await altered(await silent(), status="lost", cleanup_after=None)
    ledger.skip(SECOND)
    await ledger.started()
    ledger.skip(31 * MINUTE)
    warnings = [
        "stale_queued",
        "missing_cleanup",
        "inconsistent_timestamps",
        "delivery_failed",
        "lost",
        "delivery_stuck",
    ]
    assert await findings(ledger) == [
        ("error", "lost"),
        ("error", "stale_running"),
        *(("warn", code) for code in warnings),
    ]
    assert all(finding.fix.startswith("taskbell tasks ") for finding in await ledger.read(audit.findings))
    summary = (await ledger.read(audit.summary)).to_json()
    assert (summary["total"], summary["errors"], summary["warnings"], summary["byCode"]["lost"]) == (8, 2, 6, 2)
    await sweep.sweep(ledger)
    assert not {"missing_cleanup", "inconsistent_timestamps"} & {code for _, code in await findings(ledger)}


async def test_a_task_that_came_back_still_takes_its_children_when_cancelled(ledger):
    lost = await lost_task(ledger)
    child = await ledger.new(parent=lost)
    await ledger.write(task_reports.advance, Caller(), lost.task_id, Advance())
    await ledger.write(task_reports.cancel, Caller(), lost.task_id)
    assert (await ledger.fresh(child)).status == "cancelled"


async def test_a_lease_can_be_taken_after_the_start_and_given_up(ledger):
    async def report(task, seconds):
        await ledger.write(task_reports.advance, Caller(), task.task_id, Advance(leaseSeconds=seconds, host="worker"))

    taken, given_up = await ledger.started(), await ledger.started(lease=LEASE)
    await report(taken, 30)
    await report(given_up, 0)
    await ledger.serve_for(6 * MINUTE)
    assert [await status_after_sweep(ledger, task) for task in (taken, given_up)] == ["lost", "running"]
    await report(taken, 0)  # Whoever lets go has not come back.
    assert await ledger.read(listing.count, listing.Filter()) == 2
    await ledger.serve_for(DAY)
    assert await status_after_sweep(ledger, given_up) == "timed_out"
