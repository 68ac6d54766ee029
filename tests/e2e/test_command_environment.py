"""Commands under TASKBELL_URL and TZ, and `doctor` beside OpenClaw's databases."""

import time
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from bot.cli import app, cron_options
from bot.errors import CommandError
from ledger.errors import Invalid
from ledger.timing import DAY, SECOND, system_clock
from tests.ledger.test_openclaw import write_source


@pytest.fixture
def remote(home):
    return {"TASKBELL_URL": f"http://127.0.0.1:{home.reserve_port()}", "TASKBELL_TOKEN": "tbk_x"}


@pytest.mark.parametrize(
    "line",
    [
        "event hello",
        "cron add --name a --every 1h --command true",
        "status",
        "doctor",
        "tokens add ci",
        "people list",
        "db backup x",
        "agent --message hi",
        "ui",
    ],
)
async def test_with_a_url_a_command_for_the_local_ledger_refuses(line, remote, monkeypatch, tmp_path):
    for name, value in (remote | {"TASKBELL_STATE_DIR": str(tmp_path / "unused")}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(CommandError, match="TASKBELL_URL names a service"):
        app.build_app()(line.split())
    assert not (tmp_path / "unused").exists()


async def test_with_a_url_the_refusal_exits_1_and_help_still_works(home, remote):
    (await home.cli("event", "hello", env=remote)).refused(1, "taskbell event", "unset TASKBELL_URL")
    assert (await home.cli("cron", "add", "--help", env=remote)).code == 0


@pytest.fixture
def set_tz():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda value: (patch.setenv("TZ", value), time.tzset())
    time.tzset()


@pytest.mark.parametrize(
    ("tz", "hours"),
    [
        ("CST-8", 8),
        ("<-03>3", -3),
        ("UTC+5", -5),
        (":Asia/Tokyo", 9),
        ("Asia/Kolkata", 5.5),
        ("", 0),
        ("/usr/share/zoneinfo/Asia/Shanghai", 8),
    ],
)
def test_a_time_of_day_is_local_whatever_the_form_of_tz(set_tz, tz, hours):
    set_tz(tz)
    now, zone = system_clock(), timezone(timedelta(hours=hours))
    for cron, at in (("0 9 * * *", None), (None, "2099-03-01 09:00")):
        slot = cron_options.schedule(cron, None, at, None, None, now).next_after(now)
        assert f"{datetime.fromtimestamp(slot / SECOND, zone):%H:%M}" == "09:00"


@pytest.mark.parametrize("tz", ["IST-5:30", "CET-1CEST,M3.5.0,M10.5.0/3", "Europe/Madird"])
def test_a_zone_with_no_name_is_asked_for_only_where_it_matters(set_tz, tz):
    set_tz(tz)
    now = system_clock()
    for cron, at in (("0 9 * * *", None), (None, "2099-03-01 09:00")):
        with pytest.raises(Invalid, match="--tz"):
            cron_options.schedule(cron, None, at, None, None, now)
    for every, at in (("1d", None), (None, "1d")):
        schedule = cron_options.schedule(None, every, at, None, None, now)
        assert (schedule.next_after(now), schedule.written(now)[-3:]) == (now + DAY, "UTC")


async def test_plain_doctor_imports_what_lies_in_the_state_folder_once(home):
    now = system_clock()
    expired = {"task_id": "old", "status": "succeeded", "ended_at": now - 9 * DAY, "created_at": now - 10 * DAY}
    with closing(write_source(home.state / "tasks" / "runs.sqlite", now, [{"task_id": "kept"}, expired])):
        first = await home.cli("doctor")
        assert (first.code, "Imported 2 tasks and 0 flows" in first.out) == (0, True), first.out
        await home.cli("tasks", "maintenance", "--apply")
        (home.state / "flows").mkdir()
        (home.state / "flows" / "registry.sqlite").write_text("not a database " * 100)
        again = await home.cli("doctor")
    assert "runs.sqlite has nothing new" in again.out
    assert "registry.sqlite cannot be read" in again.out
    assert [task["taskId"] for task in await home.tasks()] == ["kept"]
