"""The installed hooks, from the single file on Python 3.9, given events of the shape that the real agents send."""

import asyncio
import json
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.fakes.waiting import until
from tests.support.home import PLACES, Home, finished
from tests.support.single_file import sh, with_only_python39

ANA = PLACES["telegram"].ana
SETTINGS = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json"}


@pytest.fixture
async def far(home, telegram, tmp_path):
    """A machine with the single file. Only `install` is given the service and ana's token."""
    far = Home(tmp_path / "far away")
    with_only_python39(far)
    far.env = {name: value for name, value in far.env.items() if name not in ("CLAUDE_CONFIG_DIR", "CODEX_HOME")}
    far.token, far.url = (await home.cli("tokens", "add", "far", "--for", "ana")).out.strip(), home.url
    (far.path / "taskbell").write_bytes((await home.api.get("/taskbell.pyz")).content)
    (far.path / "taskbell").chmod(0o700)
    yield far
    await far.close()


async def install(far, words):
    result = await sh(far, f"taskbell hook install {words}", env={"TASKBELL_URL": far.url, "TASKBELL_TOKEN": far.token})
    assert (result.code, result.err) == (0, "")


class Session:
    """An agent's session, in a folder of its name."""

    def __init__(self, far, name, agent="claude"):
        self.far, self.name, self.agent = far, name, agent
        self.folder, self.transcript = far.path / name, far.path / f"{name}.jsonl"
        self.folder.mkdir()

    def call(self, name, **fields):
        hooks = json.loads((self.far.path / SETTINGS[self.agent]).read_text())["hooks"]
        common = {"session_id": self.name, "cwd": str(self.folder), "transcript_path": str(self.transcript)}
        return hooks[name][0]["hooks"][0]["command"], json.dumps(common | {"hook_event_name": name} | fields).encode()

    async def start(self, name, **fields):
        command, event = self.call(name, **fields)
        process = await self.far.spawn("-c", command, program="/bin/sh", stdin=subprocess.PIPE)
        return asyncio.ensure_future(finished(process, event))

    async def tell(self, name, **fields):
        result = await (await self.start(name, **fields))
        assert (result.code, result.out, result.err) == (0, "", "")

    def ask(self, command):
        return self.start("PermissionRequest", tool_name="Bash", tool_input={"command": command})


async def test_a_turn_is_told_only_if_it_was_long_and_not_interrupted(home, far, telegram):
    await install(far, "claude --over 0")
    await install(far, "codex")
    names = ("shop", "failing", "escaped", "unhooked", "replaced", "closed")
    shop, failing, escaped, unhooked, replaced, closed = sessions = [Session(far, name) for name in names]
    quick = Session(far, "quick", "codex")
    await sh(far, "git init -q shop")
    far.env["SHOP_PASSWORD"] = "known-only-here"
    for session in (*sessions, quick):
        await session.tell("UserPromptSubmit", prompt="Mend it")
    await until(lambda: list(far.state.glob("hooks/sessions/*/*.git/tree")))
    (shop.folder / "menu.txt").write_text("tea, known-only-here\n")

    await quick.tell("Stop", last_assistant_message="Done at once")
    await escaped.tell("Interrupt", source="user", reason="stop")
    content = [{"type": "text", "text": "[Request interrupted by user]"}]
    unhooked.transcript.write_text(json.dumps({"type": "user", "message": {"content": content}}) + "\n")
    await replaced.tell("UserPromptSubmit", prompt="No, this")
    await closed.tell("SessionEnd", reason="prompt_input_exit")
    for name in names[2:]:
        await home.task_where(label=name, status="cancelled", notifyPolicy="silent")
    await home.task_where(label="quick", status="succeeded", notifyPolicy="silent")

    await failing.tell("StopFailure", error="rate_limit")
    assert "failing" in (await telegram.wait_for_post(ANA, "rate_limit")).text
    await shop.tell("Stop", last_assistant_message=f"## Mended\nWith {far.token}")
    told = (await telegram.wait_for_post(ANA, "Mended")).text
    assert all(words in told for words in ("shop", "menu.txt", "[secret]")), told
    assert "##" not in told
    patch = await home.cli("tasks", "log", (await home.task_where(label="shop"))["taskId"], "--file", "agent.patch")
    assert "+tea, [secret]" in patch.out
    assert len(telegram.posts) == 2

    await home.post(f"/v1/tasks/{(await home.task_where(label='replaced', status='running'))['taskId']}/cancel")
    await telegram.wait_for_post(ANA, "only at its terminal")
    await replaced.tell("Stop")
    await until(lambda: not far.processes())


async def test_an_agent_that_dies_is_told_and_a_killed_watcher_loses_no_result(home, far, telegram):
    await install(far, "claude --over 0")
    watched = Session(far, "watched")
    await watched.tell("UserPromptSubmit", prompt="Mend it")
    await home.task_where(label="watched", status="running")
    await until(lambda: not [process.kill() for process in far.processes()])
    await watched.tell("Stop", last_assistant_message="All the same")
    await telegram.wait_for_post(ANA, "All the same")

    command, event = Session(far, "dying").call("UserPromptSubmit", prompt="Mend it")
    (far.path / "bin" / "claude").symlink_to("/bin/sh")
    await far.cli("-c", f"{command}\ntrue", program=far.path / "bin" / "claude", input=event)
    assert "dying" in (await telegram.wait_for_post(ANA, "Claude Code exited")).text
    assert len(telegram.posts) == 2


async def test_only_an_answer_in_chat_decides_a_request(home, far, telegram):
    await install(far, "claude")
    await install(far, "codex --wait 1s")
    shop = Session(far, "shop")
    await shop.tell("UserPromptSubmit", prompt="Mend it")
    hooks = {word: await shop.ask(f"make {word}") for word in ("allowed", "denied", "settled", "left")}
    posts = {word: await telegram.wait_for_post(ANA, f"make {word}") for word in hooks}
    await telegram.press(posts["allowed"], "Yes", ANA)
    await telegram.press(posts["denied"], "Decline", ANA)
    decisions = [(await hooks[word]).json["hookSpecificOutput"]["decision"] for word in ("allowed", "denied")]
    assert decisions == [{"behavior": "allow"}, {"behavior": "deny", "message": "This was denied in chat by ana."}]

    await shop.tell("PostToolUse", tool_name="Bash", tool_input={"command": "make settled"})
    await until(lambda: "settled at the terminal" in posts["settled"].text and not posts["settled"].buttons)
    assert not hooks["left"].done()
    await shop.tell("Stop")
    await until(lambda: not posts["left"].buttons)
    command, event = shop.call("PermissionRequest", tool_name="Bash", tool_input={"command": "make headless"})
    headless = far.cli("-c", command, program="/bin/sh", input=event, env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"})
    headless = asyncio.ensure_future(headless)
    await until(lambda: any("headless" in post.text and "expires in 2m" in post.text for post in telegram.posts))
    await shop.tell("SessionEnd")
    unanswered = await Session(far, "other", "codex").ask("make nothing")
    for hook in (hooks["settled"], hooks["left"], headless, unanswered):
        assert ((await hook).code, (await hook).out) == (0, "")


async def test_an_agent_with_no_prompt_waits_in_vain_once_a_turn(home, telegram):
    async def hook(name, command=""):
        event = {"hook_event_name": name, "session_id": "s", "tool_name": "Bash", "tool_input": {"command": command}}
        headless = {"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}
        result = await home.cli("hook", "claude", "--wait", "0.3s", input=json.dumps(event).encode(), env=headless)
        assert (result.code, result.out) == (0, "")
        with closing(sqlite3.connect(home.database)) as database:
            return database.execute("SELECT count(*) FROM approvals").fetchone()[0]

    assert [await hook("PermissionRequest", command) for command in ("make", "make test")] == [1, 1]
    await hook("UserPromptSubmit")
    assert await hook("PermissionRequest", "make again") == 2
    await hook("SessionEnd")


async def test_it_exits_0_and_decides_nothing_whatever_is_wrong(home):
    request = {"hook_event_name": "PermissionRequest", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    request = json.dumps(request).encode()
    with socket.create_server(("127.0.0.1", 0)) as hanging:
        mute = {"TASKBELL_URL": f"http://127.0.0.1:{hanging.getsockname()[1]}", "TASKBELL_TOKEN": "tb_" + "x" * 30}
        results = await asyncio.gather(
            home.cli("hook", "claude", input=request),
            home.cli("hook", "codex", input=request, env=mute),
            home.cli("hook", "claude", input=request, env={"TASKBELL_URL": "nonsense"}),
            home.cli("hook", "claude", "--over", "soon", input=request),
            *(home.cli("hook", "claude", input=event) for event in (b"", b"[]", b"\xff{")),
        )
    assert {(result.code, result.out, result.err.count("\n")) for result in results} == {(0, "", 1)}


async def test_install_checks_the_address(far, telegram):
    service = {"TASKBELL_URL": far.url, "TASKBELL_TOKEN": far.token}
    assert "reports only to" in (await sh(far, "taskbell hook install codex --to telegram:111", env=service)).err
    await install(far, f"codex --to {ANA}")
    await telegram.wait_for_post(ANA, "Codex will report and ask here")
