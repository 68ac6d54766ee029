"""Recurring work on several hosts, with stuck runs, replaced tokens and missed slots."""

import pytest

from bot.operations import task_reports
from ledger.cron import watch_hosts, watches
from ledger.people import tokens
from ledger.tasks.creation import Lease
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, MINUTE
from tests.ledger.test_cron import add

OK, BAD = Status.SUCCEEDED, Status.FAILED


async def run_on(ledger, host, status, **details):
    """The remark of the notice that the run earns, if it earns one."""
    ledger.skip(MINUTE)
    task = await ledger.ended(label="sync", only_failures=True, host=host, status=status, **details)
    return "".join(notice.facts.remark for notice in await ledger.notices() if notice.task_id == task.task_id)


async def alerts_after(ledger, duration):
    ledger.skip(duration)
    await ledger.write(watches.notify_overdue)
    return [notice.facts.text for notice in await ledger.notices("kind = 'alert'")]


async def start_hourly(ledger):
    return await ledger.started(label="sync", only_failures=True, expect_every=HOUR, lease=Lease(DAY, node="web1"))


async def test_a_hung_run_is_told_once_by_name_and_so_is_its_end(ledger):
    hung = await start_hourly(ledger)
    assert await alerts_after(ledger, HOUR) == []
    told = f"It is overdue: the run {hung.task_id} on web1 has not ended after 1h 1m, and one is expected every 1h."
    assert await alerts_after(ledger, MINUTE) == await alerts_after(ledger, 9 * HOUR) == [told]
    await ledger.finish(hung)
    assert (await ledger.notices())[-1].facts.remark == "On web1. This is the run that was overdue."
    assert (await alerts_after(ledger, 2 * HOUR))[1:] == ["It has not run for 2h, and is expected every 1h."]


@pytest.mark.parametrize("later_runs_end", [False, True])
async def test_later_runs_do_not_hide_a_hung_one(ledger, later_runs_end):
    hung = await start_hourly(ledger)
    for _ in range(4):
        await alerts_after(ledger, HOUR)
        later = await start_hourly(ledger)
        if later_runs_end:
            await ledger.finish(later)
    (alert,) = await alerts_after(ledger, 0)
    assert hung.task_id in alert
    assert len(await alerts_after(ledger, 2 * HOUR)) == 1 + later_runs_end


async def test_one_hosts_success_does_not_clear_anothers_failure(ledger):
    assert (await run_on(ledger, "web1", BAD)).startswith("On web1. You will hear again")
    assert await run_on(ledger, "web2", OK) == await run_on(ledger, "web3", OK) == await run_on(ledger, None, OK) == ""
    assert (await run_on(ledger, "web2", BAD)).startswith("On web2. You will hear again")
    ledger.skip(9 * DAY)
    assert await run_on(ledger, "web4", OK) == ""
    assert await run_on(ledger, "web1", OK) == "On web1. It works again, after 1 failure. It has not recovered on web2."
    assert await run_on(ledger, "web2", OK) == "On web2. It works again, after 1 failure."


@pytest.mark.parametrize(
    ("name", "details"),
    [
        ("3f9c2a7b1d0{}", {}),
        ("fv-az1234-56{}", {}),
        ("runner-ab12-project-7-concurrent-{}", {}),
        ("backup-2847123{}-x7k2p", {}),
        ("worker{}", {"ephemeral_host": True}),
    ],
)
async def test_hosts_with_a_new_name_each_run_share_one_count_and_recover(sqlite_ledger, name, details):
    told = [
        await run_on(sqlite_ledger, name.format(n), status, **details) for n, status in enumerate([BAD] * 4 + [OK] * 2)
    ]
    assert [bool(remark) for remark in told] == [True, False, True, False, True, False]
    assert told[4].endswith("It works again, after 4 failures.")


async def test_containers_that_run_side_by_side_are_two_hosts(ledger):
    one, other = "3f9c2a7b1d01", "77aa0c5e9b42"
    for host, status in ((one, OK), (other, OK), (one, BAD)):
        await run_on(ledger, host, status)
    assert await run_on(ledger, other, OK) == ""
    assert "works again" in await run_on(ledger, one, OK)


async def test_plain_names_that_never_come_back_recover_too(ledger):
    for host, status in (("amber", OK), ("birch", BAD)):
        await run_on(ledger, host, status)
        ledger.skip(DAY)
    assert "works again" in await run_on(ledger, "cedar", OK)


async def test_only_so_many_healthy_hosts_are_remembered(sqlite_ledger, monkeypatch):
    monkeypatch.setattr(watch_hosts, "KEPT_HOSTS", 2)
    for number, status in enumerate([BAD, OK, OK, OK, OK]):
        await run_on(sqlite_ledger, f"web{number}", status)
    kept = await sqlite_ledger.read(lambda tx: tx.column("SELECT host FROM watch_hosts ORDER BY host"))
    assert kept == ["web0", "web3", "web4"]


async def test_a_notice_names_a_host_unless_it_is_the_services_own(ledger):
    await ledger.check_in()
    for host in ("elsewhere", "gpu-box"):
        await ledger.ended(lease=Lease(HOUR, node=host))
    assert [notice.facts.remark for notice in await ledger.notices()] == ["", "On gpu-box."]


@pytest.mark.parametrize("new_name", ["ci", "ci-2027"])
async def test_a_replaced_token_goes_on_with_the_same_watch(ledger, new_name):
    async def report(name, status):
        caller = task_reports.Caller(
            await ledger.read(tokens.identify, await ledger.write(tokens.add, name, "ana", []))
        )
        body = task_reports.Create(task="sync", onlyFailures=True, expectEverySeconds=3600)
        task, _ = await ledger.write(task_reports.create, caller, body, None)
        await ledger.finish(task, status)
        await ledger.write(tokens.remove, name)

    await report("ci", BAD)
    ledger.skip(HOUR)
    await report(new_name, OK)
    assert await alerts_after(ledger, HOUR) == []
    assert (await ledger.notices())[-1].facts.remark == "It works again, after 1 failure."


async def test_a_token_cannot_clear_the_operators_failure_or_another_persons(ledger):
    await run_on(ledger, None, BAD)
    await run_on(ledger, None, BAD, created_by="token:a:1", requester="ana")
    assert await run_on(ledger, None, OK, created_by="token:b:2") == ""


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
    alerts = await alerts_after(ledger, 0)
    assert len(alerts) == bool(words)
    if words:
        assert all(part in alerts[0] for part in (job.schedule.written(job.next_run_at), *words))


async def test_a_daily_job_that_hangs_is_told_at_its_first_skipped_slot(ledger, simulator):
    await add(ledger, DAY)
    ledger.skip(DAY)
    hung = await simulator.claim()
    ledger.skip(DAY)
    await simulator.tick()
    told = f"A slot was skipped, because one run is still going: {hung.task_id}, for 1d."
    assert await alerts_after(ledger, 0) == [told]
