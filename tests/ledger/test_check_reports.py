"""Runs that name their check or have only a label, from several hosts and with replaced tokens."""

import pytest

from bot.operations import task_reports
from bot.operations.calls import Caller
from bot.operations.task_reports import Create
from ledger.addresses import Origin
from ledger.checks import deadlines, definitions, hosts, listing
from ledger.errors import Forbidden, TooLarge
from ledger.people import tokens
from ledger.tasks.creation import Lease
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, MINUTE
from tests.ledger.test_cron import add as add_cron_job
from tests.support.checks import pass_time, sent

OK, BAD = Status.SUCCEEDED, Status.FAILED
OPERATOR = Caller(None)


async def report(ledger, status, caller=OPERATOR, **body):
    task, _ = await ledger.write(task_reports.create, caller, Create(task="./sync.sh", status=status, **body), None)
    return task


async def run_on(ledger, host, status, caller=OPERATOR, **body):
    """The remark of the notice that the run earns, if it earns one."""
    ledger.skip(MINUTE)
    task = await report(ledger, status, caller, label="sync", onlyFailures=True, host=host, **body)
    own = [each for each in await sent(ledger) if each.task_id == task.task_id and each.payload.status]
    return "".join(notice.payload.remark for notice in own)


async def token_of(ledger, person, name="ci", to=()):
    return Caller(await ledger.read(tokens.identify, await ledger.write(tokens.add, name, person, to)))


async def states(ledger):
    return {check.name: check.state(ledger.clock()) for check in await ledger.read(listing.page)}


async def test_one_hosts_success_does_not_clear_anothers_failure(ledger):
    assert (await run_on(ledger, "web1", BAD)).startswith("On web1.")
    for host, status in (("web2", OK), ("web3", OK), (None, OK), ("web2", BAD)):
        assert await run_on(ledger, host, status) == ""
    ledger.skip(9 * DAY)
    assert await run_on(ledger, "web4", OK) == ""
    assert await run_on(ledger, "web1", OK) == "On web1. It works again there, but has not recovered on web2."
    assert await run_on(ledger, "web2", OK) == "On web2. It works again, after being down for 9d."


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("3f9c2a7b1d0{}", {}),
        ("fv-az1234-56{}", {}),
        ("runner-ab12-project-7-concurrent-{}", {}),
        ("backup-2847123{}-x7k2p", {}),
        ("worker{}", {"ephemeralHost": True}),
    ],
)
async def test_hosts_with_a_new_name_each_run_share_one_count_and_recover(sqlite_ledger, name, body):
    told = [await run_on(sqlite_ledger, name.format(n), status, **body) for n, status in enumerate([BAD, BAD, OK, OK])]
    assert [bool(remark) for remark in told] == [True, False, True, False]
    assert await states(sqlite_ledger) == {"sync": "up"}


async def test_numbered_machines_are_not_taken_for_pods(sqlite_ledger):
    await run_on(sqlite_ledger, "nas-bkp22", BAD)
    assert await run_on(sqlite_ledger, "nas-bkp24", OK) == ""
    assert "works again" in await run_on(sqlite_ledger, "nas-bkp22", OK)


async def test_alerts_that_come_together_each_name_their_host(sqlite_ledger):
    for status, said in ((BAD, "No space."), (OK, "It works again")):
        for host in ("web1", "web2"):
            error = said if status == BAD else None
            await report(sqlite_ledger, status, label=f"sync {host[-1]}", onlyFailures=True, host=host, error=error)
        text = (await sent(sqlite_ledger))[-1].payload.text
        assert [f"sync {n}: On web{n}. {said}" in text for n in (1, 2)] == [True, True], text


async def test_containers_that_run_side_by_side_are_two_hosts(sqlite_ledger):
    one, other = "3f9c2a7b1d01", "77aa0c5e9b42"
    for host, status in ((one, OK), (other, OK), (one, BAD)):
        await run_on(sqlite_ledger, host, status)
    assert await run_on(sqlite_ledger, other, OK) == ""
    assert "works again" in await run_on(sqlite_ledger, one, OK)


async def test_plain_names_that_never_come_back_recover_too(sqlite_ledger):
    for host, status in (("amber", OK), ("birch", BAD)):
        await run_on(sqlite_ledger, host, status)
        sqlite_ledger.skip(DAY)
    assert "works again" in await run_on(sqlite_ledger, "cedar", OK)


async def test_only_so_many_hosts_are_remembered_and_the_failing_longest(sqlite_ledger, monkeypatch):
    monkeypatch.setattr(hosts, "KEPT_HOSTS", 3)
    for number, status in enumerate([BAD, OK, OK, OK, OK]):
        await run_on(sqlite_ledger, f"web{number}", status)
    (check,) = await sqlite_ledger.read(listing.page)
    assert sorted(check.hosts) == ["web0", "web3", "web4"]


async def test_a_report_that_was_held_up_does_not_undo_a_later_one(sqlite_ledger):
    await run_on(sqlite_ledger, "web1", OK)
    assert await run_on(sqlite_ledger, "web1", BAD, ageMs=HOUR) == ""
    assert await states(sqlite_ledger) == {"sync": "up"}


async def test_a_notice_names_a_host_unless_it_is_the_services_own(ledger):
    await ledger.check_in()
    for host in ("elsewhere", "gpu-box"):
        await ledger.ended(lease=Lease(HOUR, node=host))
    assert [notice.payload.remark for notice in await ledger.notices()] == ["", "On gpu-box."]


async def test_a_label_is_expected_until_that_is_ended(ledger):
    long_run = await report(ledger, "running", label="sync", expectEverySeconds=3600, leaseSeconds=9999)
    await pass_time(ledger, HOUR)
    await ledger.finish(long_run)
    await pass_time(ledger, HOUR)
    assert await sent(ledger) == []
    await pass_time(ledger, 5 * HOUR)
    (alert,) = await sent(ledger)
    assert alert.payload.text.startswith("It missed a run.")
    await report(ledger, OK, label="sync", leaseSeconds=60)
    await report(ledger, OK, label="sync", expectEverySeconds=0)
    await pass_time(ledger, 9 * HOUR)
    assert (len(await sent(ledger)), await states(ledger)) == (2, {"sync": "up"})
    await pass_time(ledger, deadlines.FORGOTTEN_AFTER)
    assert await states(ledger) == {}


async def test_a_run_that_takes_longer_than_its_interval_is_down_whatever_runs_later(ledger):
    hung = await report(ledger, "running", label="sync", expectEverySeconds=3600, leaseSeconds=99999)
    for _ in range(4):
        await pass_time(ledger, HOUR)
        await report(ledger, OK, label="sync", expectEverySeconds=3600)
    assert [hung.task_id in notice.payload.text for notice in await sent(ledger)] == [True]


async def test_a_replaced_token_goes_on_with_the_same_check(ledger):
    await run_on(ledger, None, BAD, await token_of(ledger, "ana"))
    await ledger.write(tokens.remove, "ci")
    assert "works again" in await run_on(ledger, None, OK, await token_of(ledger, "ana", "ci-2027"))


async def test_a_label_of_a_token_cannot_clear_the_operators_failure_or_another_persons(ledger):
    await run_on(ledger, None, BAD)
    await run_on(ledger, None, BAD, await token_of(ledger, "ana"))
    assert await run_on(ledger, None, OK, await token_of(ledger, "me", "mine")) == ""
    assert [check.state(0) for check in await ledger.read(listing.page)] == ["down", "down", "up"]


async def test_a_run_that_names_a_check_is_silent_and_takes_its_person_and_chat(ledger):
    requester = Requester(origin=Origin.parse("slack:channel:C1"), person_id="ana")
    check = await ledger.write(definitions.add, "Nightly sync", requester)
    task = await report(ledger, OK, check="nightly-sync")
    assert (task.title, task.origin, task.requested_by) == (check.name, check.origin, "ana")
    assert (await sent(ledger), (await ledger.read(listing.page))[0].command) == ([], "./sync.sh")


async def test_a_token_reaches_no_check_of_a_chat_that_it_may_not_report_to(ledger):
    for name, to in (
        ("here", "slack:channel:C1"),
        ("there", "slack:channel:C2"),
        ("dm", None),
        ("dm2", "telegram:111"),
    ):
        await ledger.write(definitions.add, name, Requester(origin=Origin.parse(to) if to else Origin()))
    mine = await token_of(ledger, "me", to=["slack:channel:C1"])
    for name in ("here", "dm", "dm2"):
        await report(ledger, BAD, mine, check=name)
    with pytest.raises(Forbidden, match=r"reports only to the DM of me, slack:channel:C1\.$"):
        await report(ledger, BAD, mine, check="there")
    assert await states(ledger) == {"here": "down", "dm": "down", "dm2": "down", "there": "new"}


async def test_a_token_reaches_only_its_persons_checks_and_makes_only_so_many(ledger, monkeypatch):
    monkeypatch.setattr(definitions, "MAX_MADE_BY_NAME", 2)
    await report(ledger, BAD, check="sync")
    anas = await token_of(ledger, "ana")
    for name in ("sync", "other", "other"):
        await report(ledger, OK, anas, check=name)
    found = [(check.requested_by, check.state(0)) for check in await ledger.read(listing.matching, "sync")]
    assert sorted(found) == [("ana", "up"), ("me", "down")]
    with pytest.raises(TooLarge, match="2 checks at most"):
        await report(ledger, OK, anas, check="third")
    job = await add_cron_job(ledger)
    with pytest.raises(Forbidden, match="cron job"):
        await report(ledger, OK, await token_of(ledger, "me", "mine"), check=job.name)
