"""`taskbell run` changes nothing about its command, and says nothing untrue of it."""

import os
import re
import signal
import sqlite3
import sys
from contextlib import closing

import psutil
import pytest

from tests.fakes.waiting import until
from tests.support.home import finished, is_gone
from tests.support.terminal import PROMPT, shell_at_a_terminal

# It would go on to its last line as soon as it was let. The brackets make dash use fork: a Ctrl-Z in the middle
# of a vfork stops only the child, and the shell hangs, with or without Taskbell.
SCRIPT = "trap 'touch trapped; exit 1' TERM; echo $$ > pid; until [ -e go ]; do (sleep 0.05); done; touch later"
AS_ON_MACOS = """
from bot.cli.main import main
from taskbell_client.runner import process_tree
process_tree.adopt_orphans = lambda: False
main()
"""


@pytest.fixture
def no_locale(home):
    home.env = {name: value for name, value in home.env.items() if not name.startswith(("LANG", "LC_"))}


async def test_after_a_cancel_no_shell_starts_its_next_line(home):
    script = "for n in $(seq 40); do sh -c 'echo >> begun; sleep 50; touch later' & done; echo $$ > pid; wait"
    process = await home.spawn("run", "--", "sh", "-c", script)
    await home.pid_in("pid")
    await until(lambda: (home.path / "begun").exists() and (home.path / "begun").stat().st_size == 40)
    await home.cli("tasks", "cancel", (await home.tasks())[0]["taskId"])
    assert ((await finished(process)).code, (home.path / "later").exists()) == (143, False)


@pytest.mark.parametrize(("options", "pipeline"), [("", ""), ("", "| cat"), ("--timeout 4s", "")])
async def test_a_suspended_run_is_stopped_by_a_cancel_or_its_timeout(home, options, pipeline):
    (home.path / "work.sh").write_text(SCRIPT)
    async with shell_at_a_terminal(home) as terminal:
        terminal.type(f"taskbell run {options} -- sh work.sh {pipeline}\n")
        pid = await home.pid_in("pid")
        terminal.type("\x1a")
        await terminal.expect(f"(?s)Stopped.*{PROMPT}")
        (home.path / "go").touch()
        if not options:
            task = await home.task_where(progressSummary="Suspended. `fg` in its shell goes on with it.")
            await home.cli("tasks", "cancel", task["taskId"])
        await until(lambda: is_gone(pid), 60)
        await home.task_where(status="timed_out" if options else "cancelled")
    assert ((home.path / "trapped").exists(), (home.path / "later").exists()) == (True, False)


async def test_the_service_wakes_a_supervisor_that_was_sent_stop(home):
    await home.serve()
    process = await home.spawn("run", "--", "sh", "-c", SCRIPT)
    pid, task = await home.pid_in("pid"), await home.task_where(status="running")
    # Between two writes, or it would keep the ledger locked.
    with closing(sqlite3.connect(home.database, timeout=60)) as database:
        database.execute("BEGIN IMMEDIATE")
        process.send_signal(signal.SIGSTOP)
        await until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    await home.post(f"/v1/tasks/{task['taskId']}/cancel")
    assert ((await finished(process)).code, is_gone(pid)) == (1, True)


async def test_where_orphans_cannot_be_adopted_it_stops_those_it_finds_and_claims_no_more(home):
    script = "(setsid sh -c 'echo $$ > orphan; exec sleep 600' &); sleep 600"
    process = await home.spawn("-Pc", AS_ON_MACOS, "run", "--", "sh", "-c", script, program=sys.executable)
    orphan = await home.pid_in("orphan")
    await home.cli("tasks", "cancel", (await home.tasks())[0]["taskId"])
    said = (await finished(process)).err
    assert (is_gone(orphan), "are gone" in said, "may still be running" in said) == (True, False, True)


@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
async def test_the_command_gets_its_callers_environment(home, no_locale, given):
    plain, wrapped = await home.cli("-0", program="env", env=given), await home.cli("run", "env", "-0", env=given)
    differing = set(plain.out.split("\0")) ^ set(wrapped.out.split("\0"))
    assert [line.partition("=")[0] for line in differing] == ["TASKBELL_TASK_ID"]


async def test_at_a_terminal_too(home, no_locale):
    async with shell_at_a_terminal(home) as terminal:
        terminal.type("taskbell run -- sh -c 'echo locale=${LC_CTYPE-none}.'\n")
        assert (await terminal.expect(r"locale=([\w.-]+)\.\r"))[1] == "none"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a tail that notices a closed pipe")
async def test_a_quiet_command_learns_that_its_reader_has_left(home):
    (home.path / "log").write_text("ready\n")
    result = await home.shell("taskbell run -- tail -f log | grep -m1 ready; echo ${PIPESTATUS[0]}")
    assert result.out == "ready\n141\n"
    assert [task["status"] for task in await home.tasks()] == ["cancelled"]


async def summary_of(home, *arguments):
    assert (await home.cli("run", *arguments)).code == 0
    return (await home.tasks())[0]["terminalSummary"]


async def test_a_secret_that_the_command_line_gives_is_masked_in_the_output(home):
    script = 'export API_TOKEN=tok-51-abc; echo "using $API_TOKEN, $PGPASS, $1 and $3"'
    command = ("env", "PGPASS=pg-77-secret", "sh", "-c", script, "--password", "hunter-22", "--secret", "postgres")
    assert await summary_of(home, "--", *command) == "using [secret], [secret], [secret] and postgres"


@pytest.mark.parametrize("printed", ["ALERT\n2\n3\n4\n5\n6\n7", "ALERT " + "x" * 500])
async def test_short_output_is_the_summary_whole(home, printed):
    assert await summary_of(home, "--", "echo", printed) == printed


@pytest.mark.parametrize("printed", ["ALERT" + "\nline" * 20, "x" * 1000 + "ALERT"])
async def test_output_that_is_cut_says_where_the_rest_is(home, printed):
    task_id = re.match(r"\[… cut. The rest: taskbell tasks log (\w+)\]\n", await summary_of(home, "echo", printed))[1]
    assert (await home.cli("tasks", "log", task_id)).out == f"{printed}\n"


async def test_an_attachment_that_the_run_did_not_write_is_pointed_out(home):
    for name in ("stale.csv", "rewritten.csv", "source"):
        (home.path / name).write_text("old")
        os.utime(home.path / name, (1e9, 1e9))
    script = "echo new > rewritten.csv; cp -p source copied.csv"
    summary = await summary_of(home, "--attach", "*.csv", "--", "sh", "-c", script)
    assert summary == "taskbell: Attached, but older than this run and not written by it: stale.csv."


async def test_no_problem_with_files_goes_untold(home):
    summary = await summary_of(home, *(f"--attach=missing-{number}" for number in range(5)), "--", "true")
    task_id = re.search(r"5 problems with files, in full: taskbell tasks log (\w+)", summary)[1]
    assert (await home.cli("tasks", "log", task_id)).out.count("No file matches") == 5
