import re

import pytest

from ledger.tasks.records import NotifyPolicy, Status
from ledger.timing import DAY, HOUR
from tests.support.home import PEOPLE, finished
from tests.support.ledgers import ClockedLedger


@pytest.fixture
async def ledger(home):
    home.configure(**PEOPLE)
    async with ClockedLedger(home.database) as ledger:
        yield ledger


async def test_the_table_shows_fifty_and_json_streams_them_all(home, ledger):
    for number in range(503):
        newest = await ledger.new(f"[red]job {number}", run_id="nightly")
    header, first, *rest, more = (await home.cli("tasks")).out.splitlines()
    assert " ".join(header.split()) == "Task Kind Status Delivery Run Child Session When Took Summary"
    assert re.fullmatch(rf"{newest.task_id} +cli +queued +pending +nightly +- +\w+ ago +- +\[red\]job 502", first)
    assert (len(rest), more.split(".")[0]) == (49, "+453 more")
    listed = (await home.cli("tasks", "list", "--json")).json
    assert (
        listed["count"],
        listed["runtime"],
        listed["status"],
        len({task["taskId"] for task in listed["tasks"]}),
    ) == (503, None, None, 503)
    assert (await home.cli("tasks", "--json", "--limit", "501", "--status", "queued")).json["count"] == 501
    assert (await home.cli("tasks", "list", "--json", "--runtime", "cron")).json == {
        "count": 0,
        "runtime": "cron",
        "status": None,
        "tasks": [],
    }
    assert (await home.shell("taskbell tasks list --json | head -n 1")).err == ""


async def test_show_notify_wait_and_cancel_work_with_no_service(home, ledger):
    task_id = (await ledger.started("deploy", "telegram:111")).task_id
    shown = (await home.cli("tasks", "show", task_id[:5].upper())).out
    assert all(words in shown for words in ("🔄 deploy", "Reports to    telegram:111", "Timeline"))
    assert (await home.cli("tasks", "notify", task_id, "silent", "--json")).json["notifyPolicy"] == "silent"
    assert (await home.cli("tasks", "log", task_id, "--json")).json["log"] == ""
    assert (await home.cli("tasks", "wait", task_id, "--timeout", "200ms")).code == 124
    waiting = await home.spawn("tasks", "wait", task_id)
    assert (await home.cli("tasks", "cancel", task_id, "--json")).json["status"] == "cancelled"
    waited = await finished(waiting)
    assert (waited.code, "(deploy) cancelled after" in waited.out) == (1, True)
    done = await ledger.ended()
    assert (await home.cli("tasks", "wait", done.task_id, "--json")).json["status"] == "succeeded"
    (await home.cli("tasks", "cancel", done.task_id)).refused(1, "already ended: succeeded")
    assert (await home.cli("tasks", "redeliver", task_id, "--json")).json["deliveryStatus"] == "pending"


async def test_unknown_ids_exit_1_and_bad_usage_exits_2(home):
    (await home.cli("tasks", "show", "nope")).refused(1, "There is no task nope.")
    (await home.cli("event", "x", "--session", "agent:main:direct:nobody")).refused(2, "There is no person")
    for arguments in (
        ["serv"],
        ["tasks", "--status", "done"],
        ["tasks", "--json", "show", "x"],
        ["tasks", "audit", "--code", "x"],
    ):
        result = await home.cli(*arguments)
        assert (result.code, "Traceback" in result.err) == (2, False)


async def test_the_status_line(home, ledger):
    await ledger.new()
    await ledger.started()
    for status in (Status.SUCCEEDED, Status.SUCCEEDED, Status.CANCELLED, Status.FAILED):
        await ledger.ended(status=status)
    assert re.sub(r"for \d+s", "for 1s", (await home.cli("status")).out).splitlines() == [
        "Tasks 2 active · 1 queued · 1 running · 1 issue · audit clean · 6 tracked",
        "Trouble now: no service · 4 messages undelivered for 1s",
        "Service not running, so nothing is being sent. Start it with: taskbell serve",
    ]
    status = (await home.cli("status", "--json")).json
    assert status["tasks"] == {
        "total": 6,
        "active": 2,
        "terminal": 4,
        "failures": 1,
        "byStatus": {"queued": 1, "running": 1, "succeeded": 2, "failed": 1, "timed_out": 0, "cancelled": 1, "lost": 0},
        "byRuntime": {"acp": 0, "subagent": 0, "cron": 0, "cli": 6},
    }
    assert (status["taskAudit"]["total"], status["service"]["running"]) == (0, False)


async def test_audit_and_maintenance(home, ledger):
    ledger.skip(-8 * DAY)
    await ledger.ended(notify_policy=NotifyPolicy.SILENT)
    await ledger.started("overdue", notify_policy=NotifyPolicy.SILENT)
    ledger.skip(8 * DAY - HOUR)
    queued = await ledger.new()
    assert f"Run: taskbell tasks cancel {queued.task_id}" in (await home.cli("status")).out
    audit = (await home.cli("tasks", "audit", "--severity", "warn", "--json")).json
    assert (audit["count"], audit["filteredCount"], audit["displayed"]) == (2, 1, 1)
    assert {"kind": "task", "code": "stale_queued", "token": queued.task_id}.items() <= audit["findings"][0].items()
    assert [(await home.cli("tasks", "audit", *more)).code for more in ([], ["--fail-on", "error"])] == [0, 1]

    expected = {"reconciled": 1, "recovered": 0, "cleanupStamped": 0, "pruned": 1}
    for mode, more, errors_after in (("preview", [], 1), ("apply", ["--apply"], 0)):
        report = (await home.cli("tasks", "maintenance", *more, "--json")).json
        assert (report["mode"], report["maintenance"]["tasks"], report["auditAfter"]["errors"]) == (
            mode,
            expected,
            errors_after,
        )
    assert home.database.with_name("taskbell.sqlite-wal").stat().st_size == 0
    assert [(await home.cli("tasks", "audit", "--fail-on", level)).code for level in ("error", "warn")] == [0, 1]


async def test_doctor_names_each_fix_and_posts_nothing(home, fakes):
    home.configure(*fakes.values(), **PEOPLE)
    healthy = await home.cli("doctor")
    assert (healthy.code, healthy.out.splitlines()[-1]) == (0, "All is well."), healthy
    fakes["discord"].revoke()
    home.configure(telegram={"default": {}})
    (home.state / "taskbell.toml").chmod(0o644)
    result = await home.cli("doctor")
    fixes = [line for line in result.out.splitlines() if line.startswith("  Fix: ")]
    assert (result.code, len(fixes)) == (1, 3), result
    assert all(words in "".join(fixes) for words in ("TELEGRAM_BOT_TOKEN", "Reset Token", "chmod 600"))
    home.configure(ownr="me")
    assert "Did you mean owner?" in (await home.cli("doctor")).out
    assert [fake.posts for fake in fakes.values()] == [[], [], []]


async def test_each_command_warns_alike_of_an_account_that_the_service_lacks(home, ledger):
    await ledger.check_in([("telegram", "default")])
    (home.path / "flow.yaml").write_text("steps: [{id: a, run: 'true'}]")
    for words, to, warning in (
        ("cron add --name a --every 1h --command true", "telegram:111@work", "no account [telegram.work]"),
        ("tasks flow run flow.yaml", "slack:channel:C1", "no slack account"),
        ("run", "telegram:111@work -- true", "no account [telegram.work]"),
    ):
        assert warning in (await home.cli(*words.split(), "--to", *to.split())).err


async def test_doctor_names_a_job_that_reports_to_a_platform_with_no_account(home, fakes):
    jobs = {
        name: {"command": "true", "schedule": "1d", "to": to}
        for name, to in (("a", "telegram:1"), ("b", "slack:channel:C1"))
    }
    home.configure(fakes["telegram"], jobs=jobs, **PEOPLE)
    result = await home.cli("doctor")
    assert (result.code, "[jobs.a]" in result.out, "[jobs.b]" in result.out) == (1, False, True)
