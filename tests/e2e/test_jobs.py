"""Named jobs and cron, through the real service."""

import signal

import psutil
import pytest

from tests.fakes.waiting import until
from tests.support.home import PEOPLE, is_gone

ME, GROUP = "telegram:111", "telegram:-100123"
UNTIL_GO = "echo $$ > pid; until [ -e go ]; do sleep 0.05; done"
HOSTILE = 'it\'s "$(touch ran)"; `touch ran`\ntouch ran & <b>'


@pytest.fixture
def serve(home, fakes):
    async def serve(fake=fakes["telegram"], open_chats=(), **jobs):
        home.configure(fake, jobs=jobs, open_chats=list(open_chats), **PEOPLE)
        await home.serve(env={"ALIAS": fake.settings().get("token", ""), "TASKBELL_ARG_OTHER": "inherited"})
        return fake

    return serve


async def test_a_parameter_reaches_the_job_as_data_and_its_result_mentions_who_started_it(home, serve, fake, places):
    params = {"env": {"choices": ["staging", "prod"]}, "note": {"pattern": ".*", "default": ""}}
    await serve(
        fake,
        deploy={
            "command": 'printf %s "$TASKBELL_ARG_NOTE" > "$TASKBELL_ARG_ENV"; echo done',
            "params": params,
            "allow": ["ana"],
        },
    )
    await fake.command(places.thread, places.ana, f"run Deploy Env=Prod note={HOSTILE}")
    notice = await fake.wait_for_post(places.thread, "done")
    assert "deploy env=prod" in notice.text
    assert (notice.pings, notice.markup) == ([places.ana.rpartition(":")[2]], [])
    assert ((home.path / "prod").read_text(), (home.path / "ran").exists()) == (HOSTILE, False)


async def test_what_is_not_allowed_or_declared_starts_nothing(home, serve):
    deploy = {
        "command": "true",
        "params": {"env": {"choices": ["staging"]}, "ref": {"pattern": r"\w+", "default": "main"}},
    }
    fake = await serve(open_chats=[GROUP], deploy=deploy, status={"command": "true", "allow": [GROUP]})
    for place, sender, typed, answer in (
        (ME, ME, "run deploy", "Choose env."),
        (ME, ME, "run deploy staging", "name=value"),
        (ME, ME, "run deploy env=prod", "env must be one of staging."),
        (ME, ME, "run deploy env=staging ref=a;b", "ref must match"),
        (ME, ME, "run deploy env=staging PATH=/x", "deploy has no parameter PATH."),
        (ME, ME, "run deplyo", "Did you mean deploy?"),
        (ME, ME, "run status", "You may not run status here."),
        (GROUP, "telegram:222", "run deploy env=staging", "You may not run deploy here."),
        (GROUP, "telegram:999", "run rm -rf /", "There is no job rm."),
        (ME, ME, "run", "env=staging ref=…"),
    ):
        assert answer in (await fake.command(place, sender, typed)).text
    assert await home.tasks() == []
    await fake.command(GROUP, "telegram:999", "run status")
    await fake.redeliver()
    assert (await fake.wait_for_post(GROUP, "succeeded")).pings == ["999"]
    assert [task["requestedBy"] for task in await home.tasks()] == ["telegram:999"]


async def test_a_job_has_no_token_and_runs_on_and_reports_across_a_restart(home, serve):
    fake = await serve(
        job={"command": f"env > env; taskbell progress waiting; {UNTIL_GO}; echo ran >> runs; echo all done"}
    )
    await fake.command(ME, ME, "run job")
    await fake.command(ME, ME, "run job")
    await home.task_where(progressSummary="waiting")
    assert [task["status"] for task in await home.tasks()] == ["queued", "running"]
    assert not any(
        secret in (home.path / "env").read_text() for secret in (fake.settings()["token"], home.token, "inherited")
    )
    await home.stop(signal.SIGKILL)
    (home.path / "go").touch()
    await home.task_where(status="succeeded")
    await home.serve()
    await until(lambda: sum("all done" in post.text for post in fake.posts) == 2, 40)
    assert (home.path / "runs").read_text() == "ran\nran\n"


async def test_retry_on_a_notice_starts_one_linked_task(home, serve, fake, places):
    await serve(fake, job={"command": ["test", "-e", "mended"]})
    await fake.command(places.chat, places.me, "run job")
    notice = await fake.wait_for_post(places.chat, "failed after")
    (home.path / "mended").touch()
    assert "Only the requester" in (await fake.press(notice, "Retry", places.ana)).text
    assert "Retrying job" in (await fake.press(notice, "Retry", places.me)).text
    assert "already retried" in (await fake.press(notice, "Retry", places.me)).text
    await fake.wait_for_post(places.chat, "succeeded")
    new, old = await home.tasks()
    assert (new["parentTaskId"], old["retriedAs"]) == (old["taskId"], new["taskId"])


async def test_a_timeout_is_retried_as_told_and_the_command_line_retries_only_our_own_work(home, serve):
    fake = await serve(job={"command": "echo x >> runs; sleep 600", "timeout": "500ms", "retries": 1})
    await fake.command(ME, ME, "run job")
    assert "This was attempt 2." in (await fake.wait_for_post(ME, "timed out after", 40)).text
    assert (home.path / "runs").read_text() == "x\nx\n"
    (task,) = await home.tasks()
    assert (await home.cli("tasks", "retry", task["taskId"], "--json")).json["parentTaskId"] == task["taskId"]
    outside = await home.complete(result={"status": "failed"})
    (await home.cli("tasks", "retry", outside)).refused(1, "Taskbell did not start it")


@pytest.mark.parametrize("retries", [0, 1])
async def test_when_a_jobs_supervisor_dies_its_work_is_stopped_before_any_retry(home, serve, retries):
    first_is_gone = '! grep -qs "^State:.[RS]" /proc/$(cat pid)/status'
    script = f"if [ -e pid ]; then {first_is_gone}; else (setsid sh -c '{UNTIL_GO}' &); sleep 600; fi"
    fake = await serve(job={"command": script, "retries": retries})
    await fake.command(ME, ME, "run job")
    daemon = await home.pid_in("pid")
    psutil.Process((await home.task_where(status="running"))["pid"]).parent().kill()
    notice = await fake.wait_for_post(ME, "Its supervisor died. What it had started was stopped.", 40)
    assert ("succeeded" if retries else "lost after") in notice.text
    assert is_gone(daemon)


async def test_cron_from_the_command_line(home):
    added = await home.cli(
        "cron", "add", "--name", "Brief", "--cron", "0 7 * * 1-5", "--tz", "America/New_York", "--command", "true"
    )
    times = [line.removeprefix("Next:").split() for line in added.out.splitlines()[2:]]
    assert [(day in "Mon Tue Wed Thu Fri", time) for day, _, time, _ in times] == [(True, "07:00:00")] * 3
    for options, words in (
        (["--cron", "0 0 31 4 *", "--command", "x"], "never comes"),
        (["--every", "often", "--command", "x"], "not a duration"),
        (["--every", "1h", "--tz", "Mars/Olympus", "--command", "x"], "not a time zone"),
        (["--at", "2020-01-01 09:00", "--command", "x"], "already passed"),
        (["--at", "2099-02-30", "--command", "x"], "is not a time"),
        (["--at", "2099-03-08 02:30", "--tz", "America/New_York", "--command", "x"], "skipped"),
        (["--every", "1h", "--at", "1h", "--command", "x"], "Say when"),
        (["--every", "1h"], "Say what to run"),
        (["--every", "1h", "--flow", "bot.py"], "line 1"),
        (["--every", "1h", "--job", "nope"], "There is no job nope"),
    ):
        result = await home.cli("cron", "add", "--name", "other", *options)
        assert (result.code > 0, words in result.err, "Traceback" in result.err) == (True, True, False), result
    (job,) = (await home.cli("cron", "list", "--json")).json["jobs"]
    assert {"id", "name", "nextRunAt"} <= job.keys()
    edited = (await home.cli("cron", "edit", "brief", "--every", "2h", "--announce", "--to", ME, "--json")).json
    assert (edited["everyMs"], edited["runs"], edited["to"], len(edited["nextRuns"])) == (7_200_000, "true", ME, 3)
    await home.cli("cron", "edit", "brief", "--arg", "a=1", "--arg", "b=2")
    assert (
        "Runs: date a=1 b=3 (in " in (await home.cli("cron", "edit", "brief", "--command", "date", "--arg", "b=3")).out
    )
    assert "nextRunAt" not in (await home.cli("cron", "disable", job["id"], "--json")).json
    assert "disabled" in (await home.cli("cron", "list")).out
    assert "Next:" in (await home.cli("cron", "enable", "Brief")).out
    assert "Schedule      every 2h" in (await home.cli("cron", "show", "Brief")).out
    assert (await home.cli("cron", "rm", "Brief")).out == "Removed Brief.\n"
    (await home.cli("cron", "runs", "Brief")).refused(1, "There is no cron job Brief")


async def test_cron_runs_are_announced_and_no_slot_runs_twice_across_kills(home, serve):
    fake = await serve()
    await home.cli(
        "cron",
        "add",
        "--name",
        "tick",
        "--every",
        "1s",
        "--announce",
        "--to",
        GROUP,
        "--command",
        "echo $TASKBELL_TASK_ID >> runs",
    )
    await home.cli("cron", "add", "--name", "Stand-up", "--at", "1s", "--system-event", "It starts in 5 minutes")
    await fake.wait_for_post(ME, "It starts in 5 minutes")
    for count in (1, 2, 3):
        await until(
            lambda count=count: (
                (home.path / "runs").exists() and len((home.path / "runs").read_text().split()) >= count
            ),
            40,
        )
        await home.stop(signal.SIGKILL)
        await home.serve()
    await home.cli("cron", "disable", "tick")

    async def settled_runs():
        runs = (await home.cli("cron", "runs", "tick", "--json", "--limit", "1000")).json["runs"]
        return runs if all(run["status"] != "running" for run in runs) else None

    runs = await until(settled_runs, 40)
    assert sorted(run["taskId"] for run in runs if "taskId" in run) == sorted((home.path / "runs").read_text().split())
    assert {run["status"] for run in runs} <= {"succeeded", "skipped", "missed"}
    assert await fake.wait_for_post(GROUP, "✅ tick")


async def test_crontab_lines(home, serve):
    fake = await serve()
    for command in ("true", "false", "false", "true"):
        await home.cli("run", "--label", "backup", "--only-failures", "--to", GROUP, "--", command)
    await fake.wait_for_post(GROUP, "backup is up again")
    await home.cli("run", "--label", "sync", "--only-failures", "--expect-every", "1s", "--to", GROUP, "--", "true")
    await fake.wait_for_post(GROUP, "sync is down")
    assert [post.text.split("\n")[0].removeprefix("🔔 ") for post in fake.posts] == [
        "🔴 backup is down",
        "✅ backup is up again",
        "🔴 sync is down",
    ]
    assert (await home.cli("tasks", "audit", "--json")).json["count"] == 0
