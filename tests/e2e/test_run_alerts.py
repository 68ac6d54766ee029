"""Trouble before the end, a process that was not wrapped, and what `run` needs of the service."""

import shutil
import signal
import sys
from subprocess import PIPE

import pytest

from tests.fakes.waiting import until
from tests.support.home import PEOPLE, finished, is_gone

ME = "telegram:111"
HEAVY = {"ledger", "bot.settings", "typer", "pydantic", "psutil", "asyncio", "http.client", "logging"}
if sys.version_info < (3, 14):  # From then on, argparse imports it.
    HEAVY.add("dataclasses")


async def test_each_alert_is_sent_once_with_a_cancel_button_and_stops_nothing(home, telegram):
    script = "echo loss=0.1; echo loss=nan $API_TOKEN; read line; echo loss=nan again; sleep 600"
    options = ["--alert-on", "loss=(nan|inf)", "--alert-if-quiet", "300ms", "--notify", "silent"]
    env = {"API_TOKEN": "correct-horse-battery"}
    process = await home.spawn("run", *options, "--", "sh", "-c", script, stdin=PIPE, env=env)
    matched = await telegram.wait_for_post(ME, "loss=nan [secret]")
    quiet = await telegram.wait_for_post(ME, "It has printed nothing for 0.3s.")
    assert ("Cancel" in matched.buttons, "Cancel" in quiet.buttons) == (True, True)
    process.stdin.write(b"\n")
    task = await home.task_where(progressSummary="loss=nan again", status="running")
    await home.post(f"/v1/tasks/{task['taskId']}/alert", kind="match", text="A repeat.")
    await telegram.press(matched, "Cancel", ME)
    assert (await finished(process)).code == 143
    kinds = [event["kind"] for event in (await home.show(task["taskId"]))["timeline"]]
    assert (kinds.count("match_alert"), kinds.count("quiet_alert")) == (1, 1)

    await home.cli("run", "--alert-on", "^WARN", "--", "sh", "-c", "seq 500000; printf 'WARN at the last'")
    await telegram.wait_for_post(ME, "matches ^WARN")


async def test_jobs_take_the_alerts_and_their_output_is_seen_as_it_is_printed(home, fakes):
    chat = fakes["telegram"]
    hangs = {
        "python": [sys.executable, "-c", "import time; print('from python'); time.sleep(600)"],
        "sed": "(echo from x; sleep 600) | sed s/x/sed/",
        "perl": [shutil.which("perl") or pytest.skip("needs perl"), "-e", r'print "from perl\n"; sleep 600'],
    }
    jobs = {name: {"command": command, "alert_on": "^from"} for name, command in hangs.items()}
    (home.state / "steps.yaml").write_text("name: Steps\nsteps: [{id: a, run: sleep 600}]")
    home.configure(chat, **PEOPLE, jobs=jobs | {"steps": {"flow": "steps.yaml", "alert_if_quiet": "200ms"}})
    await home.serve()
    await chat.connected()
    for name in (*hangs, "steps"):
        await chat.command(ME, ME, f"run {name}")
    for name in hangs:
        await home.task_where(progressSummary=f"from {name}", status="running")
        await chat.wait_for_post(ME, f"matches ^from\nfrom {name}")
    await chat.wait_for_post(ME, "It has printed nothing for 0.2s.")


async def test_a_followed_process_ends_with_no_verdict_and_can_be_cancelled(home, telegram):
    env = {"API_TOKEN": "correct-horse-battery"}
    work = await home.spawn("-c", "read line", env["API_TOKEN"], program="sh", stdin=PIPE, env=env)
    follower = await home.spawn("follow", "--label", "Forgotten", work.pid)
    assert (await home.task_where(status="running", pid=work.pid))["task"] == "sh -c 'read line' [secret]"
    follower.send_signal(signal.SIGHUP)
    await finished(work, b"\n")
    post = await telegram.wait_for_post(ME, "Its exit code cannot be known")
    assert ((await finished(follower)).code, post.text[0], "ended after" in post.text) == (0, "🏁", True)
    assert "lost" not in (await home.cli("tasks", "audit")).out
    (await home.cli("follow", work.pid)).refused(1, f"no process {work.pid}")

    work = await home.spawn("600", program="sleep")
    follower = await home.spawn("follow", "--label", "Left", work.pid)
    await home.task_where(label="Left", status="running")
    follower.send_signal(signal.SIGTERM)
    await home.task_where(label="Left", status="cancelled")
    assert not is_gone(work.pid)
    await home.spawn("follow", work.pid)
    await home.post(f"/v1/tasks/{(await home.task_where(label='sleep', status='running'))['taskId']}/cancel")
    await until(lambda: is_gone(work.pid))


async def test_variables_before_the_command_and_a_line_of_shell(home):
    result = await home.cli("run", "--", "A=1 2", "DB_PASSWORD=x9-horse-battery", "sh", "-c", "echo $A $DB_PASSWORD")
    (task,) = await home.tasks()
    assert (result.out, task["label"], task["terminalSummary"]) == ("1 2 x9-horse-battery\n", "sh", "1 2 [secret]")
    assert task["task"].startswith("'A=1 2' DB_PASSWORD=[secret] sh -c")
    result = await home.cli("run", "--", "make && make install")
    assert (result.code, "use: sh -c 'make && make install'" in result.err) == (127, True)
    (await home.cli("run", "--", "A=1 make")).refused(2, "Give the command", "sh -c")
    (await home.cli("run", "--alert-on", "(", "--", "true")).refused(2, "not a regular expression")
    (await home.cli("run", "--alert-on", "nan", "--alert-on", "OOM", "--", "true")).refused(2, "once", "a|b")


async def test_with_a_service_it_loads_nothing_heavy_and_without_one_it_still_hears_a_cancel(home):
    home.configure(secrets=["configured-secret"])
    await home.serve()
    for words in (("run", "true"), ("progress", "x")):
        env = {"PYTHONPROFILEIMPORTTIME": "1", "TASKBELL_TASK_ID": await home.create()}
        imported = {line.rpartition("|")[2].strip() for line in (await home.cli(*words, env=env)).err.splitlines()}
        assert ("socket" in imported, imported & HEAVY) == (True, set())
    process = await home.spawn("run", "--", "sh", "-c", "printf 'key configured-se'; sleep 600")
    task = await home.task_where(progressSummary="key")
    await home.stop(signal.SIGKILL)
    await home.cli("tasks", "cancel", task["taskId"])
    assert (await finished(process)).code == 143
    assert list((home.state / "spool").iterdir()) == []


async def test_a_failure_is_explained_from_the_whole_log(home):
    await home.cli("run", "--", "sh", "-c", "seq 30000; echo 'Error: Cannot find module left-pad'; seq 30000; exit 1")
    assert "\nError: Cannot find module left-pad\n" in (await home.tasks())[0]["error"]
