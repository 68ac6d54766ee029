"""`people`, `tasks list --watch`, completion and the systemd unit."""

import shutil
from pathlib import Path

import pytest

from tests.fakes.waiting import until
from tests.support.home import TASKBELL
from tests.support.terminal import PROMPT, shell_at_a_terminal


async def test_a_running_service_follows_people_add_and_rm(home, fakes):
    telegram = fakes["telegram"]
    home.configure(telegram, people={"me": {"ids": ["telegram:111"]}}, timing={"stranger_reply_every": "1ms"})
    await home.serve()

    async def is_let_in():
        return "no access" not in (await telegram.command("telegram:222", "telegram:222")).text

    async def changed(*arguments):
        reloads = home.log.count("read again")
        assert (await home.cli("people", *arguments)).code == 0
        await until(lambda: home.log.count("read again") > reloads)

    await changed("add", "ana", "telegram:222", "slack:user:U2", "--operator")
    assert await is_let_in()
    assert (await home.cli("people", "list", "--json")).json["people"] == [
        {"name": "me", "role": "owner", "groups": [], "ids": ["telegram:111"]},
        {"name": "ana", "role": "operator", "groups": [], "ids": ["telegram:222", "slack:user:U2"]},
    ]
    await changed("rm", "Ana", "telegram:222")
    assert not await is_let_in()
    (await home.cli("people", "rm", "me")).refused(1, "is the owner")
    await changed("rm", "ana")
    (await home.cli("people", "rm", "ana")).refused(1, "no person")


async def test_a_new_owner_is_told_what_the_old_one_becomes(home):
    home.configure(people={"me": {"ids": ["telegram:111"]}})
    assert "me is now a plain member" in (await home.cli("people", "add", "ana", "telegram:222", "--owner")).out


async def test_the_watched_list_follows_a_task(home):
    await home.serve()
    async with shell_at_a_terminal(home) as terminal:
        terminal.type("taskbell tasks list --watch\n")
        await terminal.expect("No tasks")
        task_id = await home.create("Train")
        await terminal.expect(rf"{task_id} +cli +queued")
        later = await home.complete("Quick")
        await terminal.expect(rf"{task_id} +cli +queued[^\n]*\n{later} +cli +succeeded")
        await home.post(f"/v1/tasks/{task_id}/finish", status="succeeded")
        await terminal.expect(rf"\x1b\[H\x1b\[J[^\n]*Summary[^\n]*\n{task_id} +cli +succeeded")
        terminal.type("\x03")
        await terminal.expect(PROMPT)
    assert "Traceback" not in terminal.screen


async def test_bash_completes_commands_and_task_ids(home):
    await home.cli("run", "--", "true")
    (task,) = await home.tasks()
    script = """
        eval "$(taskbell --show-completion)"
        offer() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _taskbell_completion taskbell; echo "${COMPREPLY[*]}"; }
        offer taskbell peo
        offer taskbell tasks show ''
    """
    assert (await home.shell(script)).out.split() == ["people", task["taskId"]]


async def test_systemd_accepts_the_unit(home):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    (home.path / ".local" / "bin").mkdir(parents=True)
    (home.path / ".local" / "bin" / "taskbell").symlink_to(TASKBELL)
    unit = shutil.copy(Path(__file__).parents[2] / "config" / "taskbell.service", home.path)
    result = await home.cli(
        "--user", "verify", unit, program="systemd-analyze", env={"XDG_RUNTIME_DIR": str(home.path)}
    )
    assert (result.code, result.err) == (0, "")
