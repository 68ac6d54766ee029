"""`taskbell run` as a shell user meets it, without a terminal."""

import asyncio
import os
import signal
import sys
from subprocess import PIPE

import pytest

from tests.fakes.waiting import until
from tests.support.home import PEOPLE, TASKBELL, finished, is_gone

WAIT = "echo $$ > pid; exec sleep 600"


async def only_task(home):
    (task,) = await home.tasks()
    return task


async def test_input_output_and_exit_code_pass_through(home):
    result = await home.cli("run", "sh", "-c", "cat; echo problem >&2; exit 3", input=b"in\xff\0put\n")
    assert (result.code, result.out) == (3, "in\ufffd\0put\n")
    assert result.err.splitlines() == [
        "taskbell: No service is running on this ledger, so the result will wait. Start one with: taskbell serve",
        "problem",
    ]
    task = await only_task(home)
    cause, *printed = task["error"].splitlines()
    assert (task["status"], cause, sorted(printed)) == ("failed", "Exit code 3.", ["in\ufffdput", "problem"])
    assert "problem\n" in (await home.cli("tasks", "log", task["taskId"])).out
    assert list((home.state / "spool").iterdir()) == []


async def test_arguments_stay_data_and_streams_that_share_a_file_keep_their_order(home):
    result = await home.shell(
        """taskbell run -- sh -c 'for a; do echo "$a"; echo - >&2; done' _ '$(id)' --to 'a b' 2>&1"""
    )
    assert result.out.splitlines()[1:] == ["$(id)", "-", "--to", "-", "a b", "-"]


async def test_the_shells_other_habits_work(home):
    (home.path / "plain").write_text("echo no shebang")
    (home.path / "plain").chmod(0o755)
    result = await home.shell(
        "taskbell run -- cat <(echo substituted); taskbell run -- ./plain; taskbell run -- echo x >&- <&-"
    )
    assert (result.code, result.out) == (0, "substituted\nno shebang\n")


READER_LEFT = "It was stopped early, because the program that read its output had left."


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("-- yes", "cancelled"),
        ("--check backup -- sh -c 'yes; exit $?'", "failed"),
    ],
)
async def test_a_reader_that_leaves_ends_the_command_as_it_would_without_us(home, arguments, status):
    result = await home.shell(f"taskbell run {arguments} | head -n 1; echo ${{PIPESTATUS[0]}}")
    assert result.out == "y\n141\n"
    task = await only_task(home)
    assert (task["status"], task["error"].splitlines()[0]) == (status, READER_LEFT)


async def test_a_broken_pipe_of_the_commands_own_is_a_failure(home):
    await home.shell("taskbell run -- sh -c 'kill -PIPE $$' | cat")
    task = await only_task(home)
    assert (task["status"], task["error"]) == ("failed", "Killed by signal SIGPIPE.")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
async def test_output_that_cannot_be_written_is_a_failure(home):
    assert (await home.shell("taskbell run -- echo the backup > /dev/full")).code == 1
    assert "could not be written: No space left on device" in (await only_task(home))["error"]


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [("no-such-program", 127, "command not found"), ("./bot.py", 126, "not an executable")],
)
async def test_a_command_that_cannot_start_is_a_failed_task(home, command, code, cause):
    result = await home.cli("run", "--", command)
    assert (result.code, cause in result.err, "Traceback" in result.err) == (code, True, False)
    assert cause in (await only_task(home))["error"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--to", "telegram:me"], "Write it like telegram:111"),
        (["--channel", "slack", "--to", "C1"], "slack:channel:C1"),
        (["--timeout", "soon"], "not a duration"),
        (["--for", "nobody"], "There is no person 'nobody'"),
        (["--session", "main"], "not a session key"),
        (["--notify", "loud"], "done_only"),
    ],
)
async def test_bad_usage_runs_and_records_nothing(home, options, words):
    result = await home.cli("run", *options, "--", "touch", "ran")
    assert (result.code, words in result.err, "Traceback" in result.err) == (2, True, False)
    assert (await home.tasks(), (home.path / "ran").exists()) == ([], False)
    assert (await home.cli("flush")).out == "No results are waiting.\n"


@pytest.mark.parametrize(
    ("number", "code", "status", "cause"),
    [
        (signal.SIGINT, -2, "cancelled", "Interrupted with Ctrl-C."),
        (signal.SIGTERM, 143, "failed", "Killed by signal SIGTERM."),
    ],
)
async def test_signals_reach_the_command(home, number, code, status, cause):
    process = await home.spawn(
        "run", "--", "sh", "-c", WAIT, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    pid = await home.pid_in("pid")
    process.send_signal(number)
    assert ((await finished(process)).code, is_gone(pid)) == (code, True)
    task = await only_task(home)
    assert (task["status"], task["error"]) == (status, cause)


async def test_under_nohup_a_hangup_stays_ignored(home):
    script = "echo $$ > pid; read line; kill -HUP $$; echo survived"
    process = await home.spawn(TASKBELL, "run", "--", "sh", "-c", script, program="nohup", stdin=PIPE)
    await home.pid_in("pid")
    process.send_signal(signal.SIGHUP)
    assert (await finished(process, b"\n")).out == "survived\n"
    assert (await only_task(home))["status"] == "succeeded"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can adopt a daemon")
@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_stopping_reaches_processes_that_left_the_group_and_ignore_term(home, how):
    daemon = """(env -i setsid sh -c 'trap "" TERM; echo $$ > escaped; sleep 600' &)"""
    script = f"""{daemon}; until [ -s escaped ]; do sleep 0.01; done; {WAIT}"""
    timeout = ["--timeout", "3s"] if how == "timeout" else []
    process = await home.spawn("run", "--kill-after", "200ms", *timeout, "--", "sh", "-c", script)
    pids = [await home.pid_in("escaped"), await home.pid_in("pid")]
    if how == "cancel":
        assert (await home.cli("tasks", "cancel", (await only_task(home))["taskId"])).code == 0
    assert (await finished(process)).code == {"cancel": 143, "timeout": 124}[how]
    assert all(map(is_gone, pids))
    task = await home.show((await only_task(home))["taskId"])
    assert task["status"] == {"cancel": "cancelled", "timeout": "timed_out"}[how]
    assert any("It ignored TERM, and was killed." in event.get("detail", "") for event in task["timeline"])


async def test_a_daemon_that_is_left_behind_neither_holds_us_up_nor_dies(home):
    script = "(until [ -e go ]; do sleep 0.01; done; echo still here) & echo started"
    await home.shell(f"taskbell run -- sh -c '{script}' > out 2>&1")
    assert (await only_task(home))["terminalSummary"] == "started"
    (home.path / "go").touch()
    await until(lambda: "still here" in (home.path / "out").read_text())


async def test_progress_comes_from_the_output_and_from_the_command(home):
    await home.serve()
    script = r"printf 'a\r 40%%|####  |'; read line; taskbell progress --percent 75 almost there; read line"
    shell = asyncio.create_task(home.shell(f'mkfifo in; taskbell run -- sh -c "{script}" < in'))
    await until((home.path / "in").exists)
    with await asyncio.to_thread((home.path / "in").open, "w", buffering=1) as keys:
        task = await home.task_where(progressSummary="40%|#### |", percent=40)
        assert (await home.cli("tasks", "log", task["taskId"])).out == " 40%|####  |"
        keys.write("\n")
        await home.task_where(progressSummary="almost there", percent=75)
        keys.write("\n")
    assert (await shell).code == 0
    assert (await home.cli("progress", "outside")).code == 2


async def test_attachments_are_kept_as_they_were_at_the_end(home, fakes):
    fake = fakes["telegram"]
    home.configure(fake, **PEOPLE)
    script = "mkdir -p out/a out/b; echo 1 > out/a/r.csv; echo 2 > out/b/r.csv"
    result = await home.cli(
        "run", "--attach", "out/**/*.csv", "--attach", "*.pdf", "--attach", "~nobody-here/x", "--", "sh", "-c", script
    )
    assert (result.code, "No file matches --attach *.pdf" in result.err) == (0, True)
    await home.shell("rm -r out")
    await home.serve()
    await until(lambda: len(fake.posts) == 3)
    assert "No file matches" in fake.posts[0].text
    assert [post.file for post in fake.posts[1:]] == [("r.csv", b"1\n"), ("r-2.csv", b"2\n")]


async def test_secrets_pass_through_exactly_but_are_stored_nowhere(home):
    secret = "correct-horse-battery"
    result = await home.cli("run", "--label", f"with {secret}", "--", "echo", secret, env={"DEPLOY_TOKEN": secret})
    assert result.out == f"{secret}\n"
    assert (await only_task(home))["terminalSummary"] == "[secret]"
    assert [path for path in home.state.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()] == []


async def test_a_reader_that_stalls_holds_back_no_result_and_loses_no_output(home):
    reading, writing = os.pipe()
    process = await home.spawn("run", "--", "head", "-c", "100000", "/dev/zero", stdout=writing)
    os.close(writing)
    await home.task_where(status="succeeded")
    with os.fdopen(reading, "rb") as output:
        assert len(await asyncio.to_thread(output.read)) == 100_000
    assert (await finished(process)).code == 0


async def test_settings_that_break_meanwhile_stop_no_script(home):
    script = 'echo [ > "$TASKBELL_STATE_DIR/taskbell.toml"; taskbell progress half; echo went on'
    assert (await home.shell(f"taskbell run -- sh -ec '{script}'")).out == "went on\n"


async def test_an_account_that_the_service_lacks_is_pointed_out(home, telegram):
    assert "no account [telegram.wrok]" in (await home.cli("run", "--to", "telegram:111@wrok", "--", "true")).err
