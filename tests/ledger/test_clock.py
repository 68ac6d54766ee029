"""A system clock that jumps: briefly, which is not believed, or for longer, which is repaired."""

from dataclasses import replace

import pytest

from bot.runtimes import cron
from ledger import nodes
from ledger.checks import definitions, timers
from ledger.clock import BELIEVE_AFTER, SteadyClock
from ledger.cron import jobs
from ledger.cron.jobs import Payload, PayloadKind
from ledger.cron.schedule import Schedule
from ledger.flows import records
from ledger.maintenance import clock_jumps
from ledger.tasks import attempts, leases, transitions
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import Lease
from ledger.tasks.launches import Command, Retry
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from ledger.tasks.transitions import Progress
from ledger.timing import DAY, HOUR, MINUTE, SECOND
from tests.ledger.test_cron import add, slots


class Machine:
    def __init__(self):
        self.uptime, self.error = HOUR, 0

    @property
    def right_time(self):
        return 20_000 * DAY + self.uptime

    def clock(self):
        return SteadyClock(lambda: self.right_time + self.error, lambda: self.uptime)

    def errors(self, clock, seconds):
        """How wrong the clock is, at a reading each second."""
        found = []
        for _ in range(seconds):
            self.uptime += SECOND
            found.append(clock() - self.right_time)
        return found


@pytest.mark.parametrize("jump", [DAY, -DAY, 5 * SECOND])
def test_a_jump_is_believed_once_it_has_lasted_and_its_return_at_once(jump):
    machine = Machine()
    clock = machine.clock()
    for error, seconds, expected in ((0, 1, [0]), (jump, 3, [0] * 3), (0, 1, [0]), (jump, 16, [0] * 14 + [jump] * 2)):
        machine.error = error
        assert machine.errors(clock, seconds) == expected
    machine.error = 0
    assert (machine.errors(clock, 1), clock.returns) == ([0], jump > 0)
    machine.error = jump
    assert machine.errors(clock, 1) == [0]


def test_sleep_and_small_corrections_count_at_once():
    machine = Machine()
    clock = machine.clock()
    clock()
    machine.uptime += DAY
    machine.error = 900
    assert machine.errors(clock, 1) == [900]


def test_a_process_that_starts_in_a_jump_takes_the_services_time_if_that_is_recent(tmp_path):
    def error_of_a_new_process():
        clock = machine.clock()
        clock.share_through(tmp_path / "clock")
        return clock() - machine.right_time

    machine = Machine()
    service = machine.clock()
    service.share_through(tmp_path / "clock")
    service.publish()
    machine.error = DAY
    assert error_of_a_new_process() == 0
    machine.uptime += BELIEVE_AFTER
    assert error_of_a_new_process() == DAY
    (tmp_path / "clock").write_text("damaged")
    assert error_of_a_new_process() == DAY


async def jump(ledger, duration):
    ledger.skip(duration)
    await ledger.write(clock_jumps.follow_clock)
    await ledger.check_in()


async def test_cron_resumes_after_a_day_ahead_and_no_slot_runs_twice(ledger, simulator):
    await jump(ledger, 0)
    job = await add(ledger, 8 * HOUR)
    once = replace(job, name="once", job_id="", schedule=Schedule("UTC", start=ledger.clock() + 30 * MINUTE))
    once = await ledger.write(jobs.save, once)
    await jump(ledger, DAY)
    await simulator.run_next()
    await jump(ledger, -DAY)
    assert (await ledger.read(jobs.find, "once")).next_run_at == once.next_run_at
    await ledger.write(jobs.remove, once)
    for hours in (8, 8, 16):
        ledger.skip(hours * HOUR)
        await simulator.run_next()
    assert await slots(ledger, job) == [("succeeded", hours * 60) for hours in (24, 8, 16, 32)]


@pytest.mark.parametrize("is_seen_by_the_ledger", [True, False])
async def test_tasks_and_watches_resume_after_a_day_ahead(ledger, is_seen_by_the_ledger):
    await jump(ledger, 0)
    if is_seen_by_the_ledger:
        await jump(ledger, DAY)
    else:
        ledger.skip(DAY)
    held, timed = await ledger.started(lease=Lease(MINUTE)), await ledger.started(timeout=HOUR)
    await ledger.change(transitions.advance, held, Progress("tomorrow"))
    check = await ledger.write(definitions.add, "sync", Requester(), every=HOUR, grace=MINUTE)
    ended = await ledger.ended(check_id=check.check_id)
    ledger.skip(-DAY)
    await ledger.write(clock_jumps.follow_clock, was_ahead=not is_seen_by_the_ledger)
    now = ledger.clock()
    assert ((await ledger.fresh(held)).lease_expires_at, (await ledger.fresh(timed)).deadline_at) == (
        now + MINUTE,
        now + HOUR,
    )
    assert (await ledger.change(transitions.advance, held, Progress("today"))).progress_summary == "today"
    assert ((await ledger.fresh(ended)).ended_at, await ledger.read(nodes.last_seen)) == (now, now)
    assert await ledger.read(timers.next_due_at) == now + HOUR + MINUTE


async def test_a_retry_pause_ends_on_time_after_a_day_ahead(ledger, simulator):
    await jump(ledger, 0)
    await jump(ledger, DAY)
    await ledger.new(launch=(Command(["true"], "/", retry=Retry(2)), Pool("pool")))
    await simulator.run_next(Status.FAILED)
    pause = await ledger.read(attempts.next_retry_at) - ledger.clock()
    await jump(ledger, -DAY)
    assert await ledger.read(attempts.next_retry_at) == ledger.clock() + pause


@pytest.mark.parametrize(
    "text",
    [
        "steps: [{id: a, wait: 1h}, {id: b, run: x}]",
        "steps: [{id: a, wait: {event: go}}, {id: b, run: x}]",
        "steps: [{id: a, approval: {timeout: 1h}}, {id: b, run: x}]",
    ],
)
async def test_a_flows_timer_ends_on_time_after_a_day_ahead(ledger, simulator, text):
    (simulator.folder / "flow.yaml").write_text(text)
    timeout = HOUR if "event" in text else None
    await jump(ledger, 0)
    job = await add(
        ledger, 9 * DAY, Payload(PayloadKind.FLOW, str(simulator.folder / "flow.yaml"), "/", timeout=timeout)
    )
    await jump(ledger, DAY)
    await ledger.write(cron.run_now, await cron.prepare(simulator.settings, job))
    await jump(ledger, -DAY)
    await simulator.tick()
    (flow,) = await ledger.read(records.select, "TRUE")
    assert flow.wake_at == ledger.clock() + HOUR


async def test_a_clock_that_is_behind_for_a_while_ends_nothing_and_rewrites_no_history(ledger, simulator):
    await jump(ledger, 0)
    await ledger.serve_for(2 * DAY)
    await add(ledger)
    held, timed, ended = (
        await ledger.started(lease=Lease(MINUTE)),
        await ledger.started(timeout=HOUR),
        await ledger.ended(),
    )
    await jump(ledger, -3 * DAY)
    await jump(ledger, 3 * DAY)
    await ledger.write(leases.end_overdue)
    await simulator.tick()
    assert [(await ledger.fresh(task)).status for task in (held, timed)] == ["running", "running"]
    assert ((await ledger.fresh(ended)).ended_at, await ledger.notices("kind = 'alert'")) == (ended.ended_at, [])
