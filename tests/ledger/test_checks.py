"""When a check goes down, who is chased about it, and what ends that."""

from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from ledger import nodes
from ledger.addresses import Origin
from ledger.checks import alerts, deadlines, definitions, listing, reasons, recipients, records, responses, timers
from ledger.checks.records import Escalation
from ledger.errors import Conflict, Invalid
from ledger.maintenance import downtime, restore, sweep
from ledger.people import history
from ledger.people.history import TERMINAL, Author
from ledger.tasks import records as tasks
from ledger.tasks import transitions
from ledger.tasks.creation import Lease
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import NotifyPolicy, Status
from ledger.timing import DAY, HOUR, MINUTE, SECOND
from tests.support.checks import pass_time, sent
from tests.support.ledgers import ACCOUNTS, ME

OK, BAD = Status.SUCCEEDED, Status.FAILED
OPS, ANAS_DM = "slack:channel:C1", "telegram:222"
MADRID = ZoneInfo("Europe/Madrid")


async def add(ledger, name="backup", to=OPS, escalate=(), **settings):
    steps = tuple(Escalation(after, recipients.parse(ledger.rules().people, who)) for after, who in escalate)
    return await ledger.write(definitions.add, name, Requester(origin=Origin.parse(to)), escalations=steps, **settings)


async def start(ledger, check, **details):
    details.setdefault("notify_policy", NotifyPolicy.SILENT)
    return await ledger.started(check_id=check.check_id, origin=check.origin, **details)


async def run(ledger, check, status=OK, **details):
    task = await start(ledger, check, **details)
    return await ledger.finish(task, status, error="Exit code 2.\ndisk full" if status is BAD else None)


async def fresh(ledger, check):
    return await ledger.read(records.get, check.check_id)


async def state(ledger, check):
    """The same in the record and in the counts."""
    own = (await fresh(ledger, check)).state(ledger.clock())
    assert check.check_id in [each.check_id for each in await ledger.read(listing.page, state=own)]
    return own


async def respond(ledger, response, check, *args, by=TERMINAL):
    return await ledger.write(response, await fresh(ledger, check), by, *args)


async def told(ledger):
    """The kind and place of each message so far."""
    return [((await ledger.read(alerts.in_notice, each.id))[0].kind, each.address) for each in await sent(ledger)]


def set_clock(ledger, *parts):
    ledger.skip(round(datetime(*parts, tzinfo=MADRID).timestamp() * SECOND) - ledger.clock())


async def test_a_check_goes_through_every_state(ledger):
    check = await add(ledger, every=HOUR, grace=10 * MINUTE)
    seen = [await state(ledger, check)]
    for wait in (HOUR + 1, 10 * MINUTE):
        await pass_time(ledger, wait)
        seen.append(await state(ledger, check))
    (alert,) = await sent(ledger)
    assert alert.payload.text.startswith("It has never run. One was due at")
    await run(ledger, check)
    seen.append(await state(ledger, check))
    await start(ledger, check)
    assert [*seen, await state(ledger, check)] == ["new", "late", "down", "up", "running"]
    assert await told(ledger) == [("down", OPS), ("recovered", OPS)]


async def test_the_alert_has_the_cause_and_the_last_good_run(ledger):
    check = await add(ledger, tz="Europe/Madrid")
    set_clock(ledger, 2031, 7, 1, 3)
    await run(ledger, check)
    ledger.skip(DAY)
    task = await run(ledger, check, BAD)
    (alert,) = await sent(ledger)
    assert (alert.payload.ref, alert.payload.text, alert.payload.mentions) == (task.task_id, task.error, ["me"])
    assert alert.payload.remark == "Last good run: Tue 2031-07-01 03:00 CEST, 1d ago."
    await ledger.accept_at(OPS)
    assert (await ledger.fresh(task)).delivery_status == "delivered"


async def test_failures_count_in_a_row_but_a_missed_run_is_told_at_once(ledger):
    check = await add(ledger, every=HOUR, grace=MINUTE, after_failures=3)
    for status in (BAD, BAD, OK, BAD, Status.CANCELLED, BAD):
        await run(ledger, check, status)
    assert await told(ledger) == []
    await pass_time(ledger, HOUR + MINUTE)
    await run(ledger, check, OK)
    assert await told(ledger) == [("down", OPS), ("recovered", OPS)]
    await pass_time(ledger, HOUR + MINUTE)
    await run(ledger, check, BAD)
    assert await state(ledger, check) == "down"
    await run(ledger, check, OK)
    for _ in range(3):
        await run(ledger, check, BAD)
    assert [kind for kind, _ in (await told(ledger))[2:]] == ["down", "recovered", "down"]
    assert (await sent(ledger))[-1].payload.remark.startswith("3 failures in a row.")


@pytest.mark.parametrize(("month", "day", "odd_night"), [(3, 15, 23 * HOUR), (10, 10, 25 * HOUR)])
async def test_a_month_of_a_failing_nightly_across_a_clock_change(ledger, month, day, odd_night):
    await ledger.check_in(ACCOUNTS)
    set_clock(ledger, 2031, month, day, 12)
    check = await add(ledger, cron="0 4 * * *", tz="Europe/Madrid", grace=MINUTE, escalate=[(3 * DAY + HOUR, "ana")])
    nights = []
    for status in [BAD] * 30 + [OK]:
        nights.append((await fresh(ledger, check)).expected_at)
        await pass_time(ledger, nights[-1] - ledger.clock())
        assert not (await fresh(ledger, check)).missed
        await run(ledger, check, status)
        if len(nights) == 21:
            await pass_time(ledger, 2 * HOUR)
            await respond(ledger, responses.acknowledge, check, by=Author(ANAS_DM, "ana"))
    assert {datetime.fromtimestamp(night / SECOND, MADRID).hour for night in nights} == {4}
    assert {later - earlier for earlier, later in pairwise(nights)} == {DAY, odd_night}
    messages = await told(ledger)
    assert [kind for kind, place in messages if place == OPS] == ["down", *["still_down"] * 20, "recovered"]
    assert [kind for kind, place in messages if place == ANAS_DM] == [*["still_down"] * 18, "recovered"]


@pytest.mark.parametrize(("day", "hours"), [((3, 29), [2, 3, 2]), ((10, 25), [2, 2, 2])])
async def test_a_run_in_the_hour_that_the_clocks_skip_or_repeat_is_expected_once(sqlite_ledger, day, hours):
    ledger = sqlite_ledger
    set_clock(ledger, 2031, *day, 0)
    check = await add(ledger, cron="30 2 * * *", tz="Europe/Madrid", grace=MINUTE)
    seen = []
    for _ in hours:
        await pass_time(ledger, (await fresh(ledger, check)).expected_at - ledger.clock() - SECOND)
        await run(ledger, check)
        seen.append(datetime.fromtimestamp(ledger.clock() / SECOND + 1, MADRID))
    assert ([each.hour for each in seen], len({each.date() for each in seen})) == (hours, 3)
    assert await told(ledger) == []


async def test_each_overlapping_run_is_watched_and_none_is_stopped(ledger):
    check = await add(ledger, max_run=HOUR)
    first = await start(ledger, check)
    await pass_time(ledger, 30 * MINUTE)
    second = await start(ledger, check)
    await run(ledger, check)
    await pass_time(ledger, 30 * MINUTE)
    (alert,) = await sent(ledger)
    assert alert.payload.text == f"The run {first.task_id} has not ended within the 1h that it may take."
    await run(ledger, check)
    assert (await state(ledger, check), (await ledger.fresh(first)).status) == ("down", "running")
    await ledger.finish(first)
    await pass_time(ledger, 30 * MINUTE)
    assert [kind for kind, _ in await told(ledger)] == ["down", "recovered", "down"]
    assert (await sent(ledger))[-1].payload.ref == second.task_id


async def test_a_start_that_nothing_supervises_may_take_the_grace(ledger):
    pinged, supervised = [await add(ledger, name, every=DAY, grace=HOUR) for name in ("pinged", "supervised")]
    await start(ledger, pinged)
    await start(ledger, supervised, lease=Lease(DAY))
    await pass_time(ledger, HOUR)
    assert [await state(ledger, each) for each in (pinged, supervised)] == ["down", "running"]


async def test_a_run_far_longer_than_usual_is_told_once(ledger):
    check = await add(ledger)
    for minutes in (4, 5, 4, 6, 4, 11):
        task = await start(ledger, check)
        await pass_time(ledger, minutes * MINUTE)
        await ledger.finish(task)
    task = await start(ledger, check)
    await pass_time(ledger, 9 * HOUR)
    (note,) = await sent(ledger)
    assert note.payload.text == "This run has taken 16m 30s so far, and one usually takes 4m. It has not been stopped."
    assert (await state(ledger, check), (await ledger.fresh(task)).status) == ("running", "running")


async def test_a_mute_silences_and_then_says_that_the_check_is_still_down(ledger):
    check, healthy = await add(ledger, escalate=[(HOUR, OPS[:-1] + "2")]), await add(ledger, "healthy")
    for each in (check, healthy):
        await respond(ledger, responses.mute, each, 3 * DAY)
        await run(ledger, each, BAD)
    await run(ledger, healthy)
    await pass_time(ledger, 3 * DAY - MINUTE)
    assert await told(ledger) == []
    await pass_time(ledger, 2 * MINUTE)
    (alert,) = await sent(ledger)
    assert (alert.payload.title, alert.payload.remark) == ("backup", "Its mute has ended. No good run is on record.")
    await pass_time(ledger, HOUR)
    await respond(ledger, responses.mute, check)
    await run(ledger, check)
    assert (await told(ledger))[1:] == [
        ("still_down", OPS[:-1] + "2"),
        ("recovered", OPS),
        ("recovered", OPS[:-1] + "2"),
    ]


async def test_an_acknowledgement_lasts_one_outage_and_is_in_the_history(ledger):
    check = await add(ledger, escalate=[(HOUR, ANAS_DM)])
    with pytest.raises(Conflict, match="not down"):
        await respond(ledger, responses.acknowledge, check)
    await run(ledger, check, BAD)
    for person in ("ana", "me"):
        assert (await respond(ledger, responses.acknowledge, check, by=Author(OPS, person))).acknowledged_by == "ana"
    await pass_time(ledger, 9 * DAY)
    await run(ledger, check)
    await run(ledger, check, BAD)
    await pass_time(ledger, HOUR)
    assert await told(ledger) == [("down", OPS), ("recovered", OPS), ("down", OPS), ("still_down", ANAS_DM)]
    assert [(each.action, each.by) for each in await ledger.read(history.page, 9)] == [("acknowledge", "ana")]


async def test_a_group_is_escalated_to_as_it_is_then_and_nobody_who_was_removed(ledger):
    rules = ledger.current_rules
    ledger.current_rules = replace(rules, people=replace(rules.people, groups={"oncall": ("me", "ana")}))
    await ledger.check_in(ACCOUNTS)
    check = await add(ledger, escalate=[(HOUR, "oncall"), (2 * HOUR, ANAS_DM)])
    await run(ledger, check, BAD)
    await pass_time(ledger, HOUR)
    assert [place for _, place in await told(ledger)] == [OPS, "telegram:111", ANAS_DM]
    before = len(await sent(ledger))
    await ledger.set_people(ME)
    await pass_time(ledger, HOUR)
    await run(ledger, check)
    assert (await told(ledger))[before:] == [("recovered", OPS), ("recovered", "telegram:111")]


async def test_checks_that_go_down_together_are_one_message_for_each_chat(ledger):
    checks = [await add(ledger, f"job {number}", OPS if number % 5 else ANAS_DM) for number in range(25)]
    for status in (BAD, OK):
        for check in checks:
            await run(ledger, check, status)
            await pass_time(ledger, 300)
        await pass_time(ledger, MINUTE)
    assert [(each.payload.title, each.address) for each in await sent(ledger)] == [
        ("5 checks are down", ANAS_DM),
        ("20 checks are down", OPS),
        ("5 checks are up again", ANAS_DM),
        ("20 checks are up again", OPS),
    ]


async def test_when_the_chat_refuses_a_group_of_alerts_each_person_gets_only_their_own(ledger):
    for name, person in (("mine", "me"), ("hers", "ana"), ("hers too", "ana")):
        requester = Requester(origin=Origin.parse(OPS), person_id=person)
        await run(ledger, await ledger.write(definitions.add, name, requester), BAD)
    await pass_time(ledger, MINUTE)
    await ledger.refuse_at(OPS)
    await ledger.beat()
    told = {}
    for notice in await ledger.notices():
        names = [alert.payload.title for alert in await ledger.read(alerts.in_notice, notice.id)]
        told[notice.address] = notice.payload.title, names, notice.meant_for
    assert told == {
        "telegram:111": ("mine is down", ["mine"], OPS),
        ANAS_DM: ("2 checks are down", ["hers", "hers too"], OPS),
    }


async def test_a_result_that_is_owed_anyway_is_not_sent_twice(ledger):
    check = await add(ledger)
    for status in (OK, BAD, BAD, OK):
        await run(ledger, check, status, notify_policy=NotifyPolicy.DONE_ONLY)
        await sent(ledger)
    assert [each.payload.status for each in await sent(ledger)] == [OK, BAD, BAD, OK]


async def test_a_run_that_was_given_up_and_then_succeeds_brings_its_check_up(ledger):
    check = await add(ledger)
    task = await ledger.change(transitions.end, await start(ledger, check), Outcome(Status.LOST))
    await ledger.finish(task)
    assert [each.status for each in (await fresh(ledger, check)).runs] == ["succeeded"]
    assert await told(ledger) == [("down", OPS), ("recovered", OPS)]


@pytest.mark.parametrize("down_for", [10 * SECOND, 5 * HOUR])
async def test_a_ping_that_was_due_while_the_service_was_down_is_excused(ledger, down_for):
    pinged, spooled = [await add(ledger, name, every=HOUR, grace=SECOND) for name in ("pinged", "spooled")]
    later = await add(ledger, "later", every=DAY)
    await run(ledger, spooled, lease=Lease(MINUTE))
    await restart(ledger, HOUR - SECOND, down_for)
    await pass_time(ledger, 20 * SECOND)
    assert await told(ledger) == []
    assert (await fresh(ledger, later)).expected_at == later.expected_at
    await pass_time(ledger, MINUTE)
    assert [await state(ledger, each) for each in (pinged, spooled)] == ["new", "down"]
    await pass_time(ledger, HOUR)
    assert await state(ledger, pinged) == "down"


async def restart(ledger, after, down_for):
    """The new process has the pid of the old one, as in a container."""
    await ledger.serve_for(after)
    ledger.skip(down_for)
    await ledger.write(downtime.check_in, nodes.NodeStatus("node", "elsewhere", pid=1), is_starting=True)


async def three_nights(ledger, check, takes):
    """Runs that start at 03:00, and then the service until 03:00 of the fourth night."""
    for day in (1, 2, 3):
        set_clock(ledger, 2031, 7, day, 3)
        task = await start(ledger, check)
        ledger.skip(takes)
        await ledger.finish(task)
    await ledger.serve_for(DAY - takes)


NIGHTLY = [{"cron": "0 3 * * *", "tz": "Europe/Madrid"}, {"every": DAY}]


@pytest.mark.parametrize("schedule", NIGHTLY, ids=["cron", "every"])
@pytest.mark.parametrize(
    ("after", "down_for", "is_told"),
    [(40 * MINUTE, 20 * SECOND, False), (90 * MINUTE, 20 * SECOND, True), (90 * MINUTE, HOUR, False)],
    ids=["when it usually ends", "long after", "for long"],
)
async def test_a_short_restart_excuses_only_a_ping_that_usually_comes_then(
    sqlite_ledger, schedule, after, down_for, is_told
):
    ledger = sqlite_ledger
    check = await add(ledger, grace=2 * HOUR, **schedule)
    await three_nights(ledger, check, 40 * MINUTE)
    await restart(ledger, after, down_for)
    await pass_time(ledger, 3 * HOUR)
    assert [each.payload.text.endswith("may have been lost.") for each in await sent(ledger)] == [True] * is_told
    await pass_time(ledger, DAY)
    assert await state(ledger, check) == "down"


async def test_a_ping_is_excused_when_it_usually_comes_well_before_its_interval_is_up(sqlite_ledger):
    check = await add(sqlite_ledger, every=36 * HOUR)
    await three_nights(sqlite_ledger, check, 0)
    await restart(sqlite_ledger, 0, MINUTE)
    await pass_time(sqlite_ledger, DAY)
    assert await told(sqlite_ledger) == []


@pytest.mark.parametrize("schedule", NIGHTLY, ids=["cron", "every"])
@pytest.mark.parametrize(("after", "ends_as"), [(19 * MINUTE, "cancelled"), (MINUTE, "running")])
async def test_a_run_whose_end_was_due_in_downtime_is_left_to_the_next(ledger, schedule, after, ends_as):
    check = await add(ledger, grace=HOUR, max_run=HOUR, **schedule)
    await three_nights(ledger, check, 20 * MINUTE)
    task = await start(ledger, check)
    await restart(ledger, after, 2 * MINUTE)
    await pass_time(ledger, 3 * HOUR)
    assert ((await ledger.fresh(task)).status, len(await sent(ledger))) == (ends_as, ends_as == "running")
    await pass_time(ledger, DAY)
    assert (await state(ledger, check), (await fresh(ledger, check)).excused) == ("down", ())


@pytest.mark.parametrize("down_for", [10 * MINUTE, 2 * HOUR])
async def test_a_first_run_whose_end_may_be_lost_is_excused_only_once(sqlite_ledger, down_for):
    ledger = sqlite_ledger
    check = await add(ledger, every=DAY, grace=HOUR)
    for expected in ([], [("down", OPS)]):
        await start(ledger, check)
        await restart(ledger, MINUTE, down_for)
        await pass_time(ledger, 3 * HOUR)
        assert await told(ledger) == expected


async def test_a_short_restart_does_not_excuse_a_first_run_that_hangs(sqlite_ledger):
    await start(sqlite_ledger, await add(sqlite_ledger, every=DAY, grace=HOUR))
    await restart(sqlite_ledger, MINUTE, MINUTE)
    await pass_time(sqlite_ledger, 2 * HOUR)
    assert await told(sqlite_ledger) == [("down", OPS)]


@pytest.mark.parametrize("max_run", [HOUR, None])
async def test_with_no_schedule_a_lost_end_is_a_note_and_nobody_is_reminded(sqlite_ledger, max_run):
    ledger = sqlite_ledger
    check = await add(ledger, max_run=max_run, escalate=[(MINUTE, "ana")])
    await start(ledger, check, timeout=DAY)
    await restart(ledger, MINUTE, 2 * HOUR)
    await pass_time(ledger, 3 * DAY)
    await sweep.sweep(ledger)
    assert (await told(ledger), await state(ledger, check)) == ([("note", OPS)], "up")
    said = reasons.of_state(await fresh(ledger, check), ledger.clock())
    assert ("result is unknown" if max_run else "timed out") in said


async def test_a_run_that_was_open_in_a_backup_is_no_failure(ledger):
    check = await add(ledger, every=HOUR)
    task = await start(ledger, check, lease=Lease(MINUTE))
    ledger.skip(DAY)
    await ledger.write(restore.settle)
    assert ((await ledger.fresh(task)).status, await told(ledger)) == ("lost", [])
    await pass_time(ledger, 2 * HOUR)
    assert await told(ledger) == [("down", OPS)]


async def test_after_a_restore_a_uuid_waits_until_it_is_confirmed_or_replaced(ledger):
    named, replaced, renamed = [await add(ledger, name) for name in ("named", "replaced", "renamed")]
    await ledger.write(restore.settle)
    assert await ledger.write(definitions.confirm, [named]) == 1
    await ledger.write(definitions.edit, await fresh(ledger, replaced), uuid="5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278")
    await ledger.write(definitions.edit, await fresh(ledger, renamed), name="other")
    assert [(await fresh(ledger, each)).unconfirmed for each in (named, replaced, renamed)] == [False, False, True]
    assert [await ledger.write(definitions.confirm, None) for _ in "12"] == [1, 0]


async def test_cancelling_a_run_that_hangs_is_no_recovery(sqlite_ledger):
    ledger = sqlite_ledger
    check = await add(ledger, max_run=HOUR)
    task = await start(ledger, check)
    await pass_time(ledger, 2 * HOUR)
    await ledger.change(transitions.cancel, task, "me")
    assert await told(ledger) == [("down", OPS)]
    assert "took too long, and was cancelled" in reasons.why_down(await fresh(ledger, check))
    await run(ledger, check)
    assert await told(ledger) == [("down", OPS), ("recovered", OPS)]


async def test_a_grace_limits_a_pinged_run_with_no_schedule_too(sqlite_ledger):
    check = await add(sqlite_ledger, grace=HOUR)
    await start(sqlite_ledger, check)
    await pass_time(sqlite_ledger, HOUR)
    assert await state(sqlite_ledger, check) == "down"


async def test_the_hosts_of_weekly_work_are_not_taken_for_passing_ones_in_its_first_week(sqlite_ledger):
    check = await add(sqlite_ledger, cron="0 3 * * 1", grace=6 * DAY)
    for host, status in (("web1", BAD), ("web2", OK), ("web3", OK)):
        await run(sqlite_ledger, check, status, host=host)
        sqlite_ledger.skip(DAY)
    assert "failed on web1" in reasons.why_down(await fresh(sqlite_ledger, check))


async def test_an_edit_while_the_service_is_down_raises_no_alarm(sqlite_ledger):
    check = await add(sqlite_ledger, every=HOUR)
    await sqlite_ledger.check_in()
    sqlite_ledger.skip(DAY)
    await sqlite_ledger.write(definitions.edit, check, after_failures=2)
    await sqlite_ledger.check_in()
    assert await told(sqlite_ledger) == []


async def test_a_runs_reason_outlives_its_task(ledger):
    check = await add(ledger)
    await run(ledger, check, BAD)
    await sent(ledger)
    await ledger.accept_at(OPS)
    ledger.skip(8 * DAY)
    await sweep.sweep(ledger)
    assert await ledger.read(tasks.select, "TRUE") == await ledger.read(alerts.select, "TRUE") == []
    (reminder,) = await sent(ledger)
    why = "The last run failed: Exit code 2. disk full"
    assert (reminder.payload.ref, reminder.payload.text, reasons.why_down(await fresh(ledger, check))) == ("", why, why)


async def test_the_chat_that_was_alerted_hears_the_recovery_after_a_move(ledger):
    check = await add(ledger)
    await run(ledger, check, BAD)
    await sent(ledger)
    check = await ledger.write(definitions.edit, await fresh(ledger, check), Requester(origin=Origin.parse(ANAS_DM)))
    await run(ledger, check)
    assert (await told(ledger))[1:] == [("recovered", ANAS_DM), ("recovered", OPS)]


async def test_the_list_has_trouble_first_and_then_the_next_run(ledger):
    for name, every in (("unscheduled", None), ("daily", DAY), ("hourly", HOUR), ("late", MINUTE)):
        await add(ledger, name, every=every, grace=HOUR)
    for name in ("taken", "untaken"):
        await run(ledger, check := await add(ledger, name), BAD)
        if name == "taken":
            await respond(ledger, responses.acknowledge, check)
    await pass_time(ledger, 2 * MINUTE)
    names = [check.name for check in await ledger.read(listing.page)]
    assert names == ["untaken", "taken", "late", "hourly", "daily", "unscheduled"]
    assert str(await ledger.read(listing.counts)) == "2 down · 1 late · 3 new"


async def test_nothing_is_due_until_the_first_deadline(sqlite_ledger):
    check = await add(sqlite_ledger, every=DAY)
    assert await sqlite_ledger.read(timers.next_due_at) == deadlines.missed_at(check) == check.created_at + DAY + HOUR


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        (" ", {}, "needs a name"),
        ("x" * 201, {}, "limited to 200"),
        ("Nightly-Backup", {}, "already a check named nightly backup"),
        ("x", {"every": 999}, "shortest interval"),
        ("x", {"cron": "0 0 31 2 *"}, "never comes"),
        ("x", {"remind_every": 5}, "between reminders"),
        ("x", {"escalate": [(minutes, "ana") for minutes in range(11)]}, "10 escalations"),
        ("x", {"escalate": [(1, "bob")]}, "no person 'bob'"),
    ],
)
async def test_a_bad_definition_is_refused(sqlite_ledger, name, settings, words):
    await add(sqlite_ledger, "nightly backup")
    with pytest.raises((Invalid, Conflict), match=words):
        await add(sqlite_ledger, name, **settings)
