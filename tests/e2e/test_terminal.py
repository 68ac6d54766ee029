"""What a person at a terminal meets."""

import shutil
import termios

import psutil
import pytest

from tests.fakes.waiting import until
from tests.support.home import TASKBELL, is_gone
from tests.support.terminal import PROMPT, shell_at_a_terminal

COUNT_INTERRUPTS = """
import os, signal, sys
seen = []
signal.signal(signal.SIGINT, lambda *_: (seen.append(1), os.write(1, b"caught\\n")))
print("waiting", flush=True)
sys.stdin.readline()
sys.exit(40 + len(seen))
"""


@pytest.fixture
async def terminal(home):
    async with shell_at_a_terminal(home) as terminal:
        yield terminal


async def test_the_command_has_a_real_terminal_and_ours_is_given_back(home, terminal):
    before = termios.tcgetattr(terminal.master)
    script = (
        "test -t 0 -a -t 1 -a -t 2 && stty size; stty -echo; printf 'Password: '; read p </dev/tty; echo ${#p} letters"
    )
    (home.path / "ask.sh").write_text(script)
    terminal.type("taskbell run --to telegram:111 -- sh ask.sh\n")
    await terminal.expect(r"taskbell: task \w{6}, the result goes to telegram:111\r\n")
    await terminal.expect("30 120\r\nPassword: ")
    terminal.type("hunter2\r")
    await terminal.expect(f"7 letters\r\n{PROMPT}")
    assert termios.tcgetattr(terminal.master) == before
    assert "hunter2" not in (await home.cli("tasks", "log", "agent:main:telegram:direct:111")).out


async def test_a_resize_reaches_the_command(home, terminal):
    terminal.type(
        """taskbell run -- sh -c 'echo $$ > pid; until [ "$(stty size)" = "40 99" ]; do sleep 0.05; done'\n"""
    )
    await home.pid_in("pid")
    termios.tcsetwinsize(terminal.master, (40, 99))
    await home.task_where(status="succeeded")


async def test_ctrl_c_cancels_and_leaves_the_shells_loop(home, terminal):
    terminal.type("bash -c 'for i in 1 2; do taskbell run -- sh -c \"echo \\$\\$ > pid; exec sleep 600\"; done'\n")
    await home.pid_in("pid")
    terminal.type("\x03")
    await terminal.expect(PROMPT)
    assert [task["status"] for task in await home.tasks()] == ["cancelled"]


@pytest.mark.parametrize("pipeline", ["", "| (trap '' INT; cat)"])
async def test_one_ctrl_c_is_one_interrupt(home, terminal, pipeline):
    (home.path / "count.py").write_text(COUNT_INTERRUPTS)
    terminal.type(f"taskbell run -- python count.py {pipeline}\n")
    await terminal.expect("waiting")
    terminal.type("\x03")
    await terminal.expect("caught")
    await home.task_where(progressSummary="caught" if pipeline else "^Ccaught")
    terminal.type("\r")
    await terminal.expect(PROMPT)
    terminal.type("echo code ${PIPESTATUS[0]}\n")
    assert (await terminal.expect(r"code (\d+)"))[1] == "41"


@pytest.mark.parametrize("pipeline", ["", "| cat"])
async def test_ctrl_z_suspends_and_fg_resumes(home, terminal, pipeline):
    terminal.type(f"taskbell run -- sh -c 'echo $$ > pid; read line; echo got $line' {pipeline}\n")
    pid = await home.pid_in("pid")
    terminal.type("\x1a")
    await terminal.expect(f"(?s)Stopped.*{PROMPT}")
    assert psutil.Process(pid).status() == psutil.STATUS_STOPPED
    assert (await home.cli("event", "the ledger is not locked")).code == 0
    terminal.type("fg\n")
    await until(lambda: psutil.Process(pid).status() != psutil.STATUS_STOPPED)
    terminal.type("it\r")
    await terminal.expect("got it")
    await home.task_where(status="succeeded")


async def test_in_the_background_it_leaves_the_keyboard_to_the_shell(home, terminal):
    terminal.type("taskbell run -- sh -c 'echo $$ > pid; until [ -e go ]; do sleep 0.05; done' &\n")
    await home.pid_in("pid")
    terminal.type("touch go\n")
    await home.task_where(status="succeeded")


async def test_what_the_command_left_running_is_not_hung_up(home, terminal):
    terminal.type("taskbell run -- sh -c '(until [ -e go ]; do sleep 0.05; done; echo the daemon li\"\"ves) &'\n")
    await terminal.expect(PROMPT)
    terminal.type("touch go\n")
    await terminal.expect("the daemon lives")


@pytest.mark.parametrize(("trap", "status"), [("", "failed"), ('trap "" HUP;', "succeeded")])
async def test_losing_the_terminal_never_loses_the_result(home, terminal, trap, status):
    terminal.type(f"taskbell run -- sh -c '{trap} echo $$ > pid; until [ -e go ]; do sleep 0.05; done; seq 50000'\n")
    pid = await home.pid_in("pid")
    terminal.hang_up()
    if trap:
        (home.path / "go").touch()
    task = await home.task_where(status=status)
    assert is_gone(pid)
    assert task["terminalSummary"].endswith("50000") if trap else task["error"].startswith("Killed by signal SIGHUP.")


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
async def test_in_a_detached_tmux_session(home):
    tmux = "tmux -S socket -f /dev/null"
    (home.path / "wait.sh").write_text("test -t 1 && echo $$ > pid; sleep 600")
    await home.shell(f"{tmux} new-session -d '{TASKBELL} run -- sh wait.sh' >/dev/null 2>&1")
    await home.pid_in("pid")
    await home.shell(f"{tmux} send-keys C-c")
    await home.task_where(status="cancelled")


async def test_with_no_platform_the_terminal_of_serve_is_the_chat(home, terminal):
    home.configure()
    terminal.type("taskbell serve\n")
    await terminal.expect("This terminal is the chat")
    assert (await home.cli("run", "--label", "[bold]backup", "--", "true")).err == ""
    await terminal.expect(r"✅ \[bold\]backup")
    terminal.type("/Tasks\n")
    await terminal.expect("1 ended")
    terminal.type("\x03")
    await terminal.expect(PROMPT)
    assert "Traceback" not in terminal.screen


async def test_after_the_demo_the_user_can_type_commands(home, terminal):
    terminal.type("taskbell demo; echo code $?\n")
    await terminal.expect("Your turn")
    terminal.type("/tasks\n")
    await terminal.expect("6 ended")
    terminal.type("\x04")
    await terminal.expect("code 0")
    assert await home.tasks() == []
