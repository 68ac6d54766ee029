"""The agent runner in this process, with a scripted agent as a real one."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import tomlkit
from acp.schema import FileEditToolCallContent

from bot.agents import answers, changes, crashes
from bot.agents.runner import AgentRunner
from bot.runtimes import prompts
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger import approvals
from ledger.addresses import Origin
from ledger.agents import sessions, turns
from ledger.errors import Unavailable
from ledger.tasks import creation, files
from ledger.tasks.creation import NewTask
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE, Runtime
from tests.fakes.waiting import until
from tests.support.agents import SCRIPTED, do

DM, ME = "agent:main:direct:me", Origin.parse("telegram:111")
NODE_CRASH = """/opt/agent/index.js:12
    throw new TypeError("no model is set");
    ^

TypeError: no model is set
    at start (/opt/agent/index.js:12:11)
    at async main (/opt/agent/index.js:40:3) {
  code: 'E_MODEL'
}

Node.js v22.1.0"""


class AgentHarness:
    def __init__(self, ledger, folder, flags, table):
        self.ledger, self.folder = ledger, folder
        agent = {"command": [*SCRIPTED, *flags], "cwd": str(folder), **table}
        self.settings = SettingsProvider(StateFolder(folder), tomlkit.dumps({"agents": {"main": agent}}))
        self.runner = AgentRunner(self.settings, ledger)

    async def start(self, text, session=None):
        who = Requester(origin=ME, created_by=SERVICE)
        new = NewTask(text, who, runtime=Runtime.ACP, child_session_key=session)
        task = await self.ledger.write(prompts.start, self.settings, new)
        await self.runner.begin_what_is_ready()
        return task

    async def ask(self, text, session=None):
        task = await self.start(text, session)

        async def ended():
            return not (await self.ledger.fresh(task)).is_live and not self.runner._runs

        await until(ended, 60)
        return await self.ledger.fresh(task)

    async def question(self, *step):
        (self.folder / "chat.json").write_text(json.dumps([step]))
        task = await self.start("go")
        await until(lambda: self.ledger.read(approvals.find, task.task_id), 60)
        return (await self.ledger.notices("kind = 'approval'"))[0].payload

    def prompts(self):
        heard = map(json.loads, (self.folder / "heard.jsonl").read_text().splitlines())
        return [record for record in heard if "prompt" in record]


@pytest.fixture
def harness(sqlite_ledger, tmp_path):
    @asynccontextmanager
    async def running(*flags, **table):
        made = AgentHarness(sqlite_ledger, tmp_path, flags, table)
        try:
            yield made
        finally:
            await made.runner.stop()

    return running


@pytest.mark.parametrize("flags", [[], ["--modes-as-option"]])
@pytest.mark.parametrize(("table", "mode"), [({}, "default"), ({"mode": "plan"}, "plan"), ({"mode": "auto"}, "auto")])
async def test_new_and_loaded_sessions_are_in_the_mode_that_asks_or_the_one_set(harness, flags, table, mode):
    async with harness(*flags, **table) as agent:
        await agent.ask("second", (await agent.ask("first")).child_session_key)
    assert [(record["mode"], record["history"]) for record in agent.prompts()] == [(mode, ""), (mode, "first\n")]


async def test_a_mode_that_is_not_offered_fails_before_any_prompt(harness):
    async with harness(mode="careful") as agent:
        assert "has no mode careful. Its modes are auto, plan, default." in (await agent.ask("hello")).error
    assert agent.prompts() == []


async def test_a_question_about_an_edit_has_its_path_and_diff(harness):
    async with harness() as agent:
        payload = await agent.question("edit", "/shop/a.py", "one\ntwo\n", "one\n2\n")
    assert (payload.title, payload.text) == ("main asks: Edit files", "/shop/a.py")
    assert payload.output == "--- /shop/a.py\n+++ /shop/a.py\n@@ -1,2 +1,2 @@\n one\n-two\n+2"


async def test_an_edit_hides_nothing_in_its_line_endings_or_its_path():
    edits = [
        FileEditToolCallContent(type="diff", path=path, old_text=old, new_text=new)
        for path, old, new in (
            ("a", "x\r\ny\r\n", "x\ny"),
            ("b", None, "echo \f# ; rm -r ~\n"),
            ("/etc/c\rnotes", None, ""),
        )
    ]
    assert changes.paths_of({"content": edits}) == "a\nb\n'/etc/c\\rnotes'"
    assert (await changes.details_of({"content": edits})).split("\n") == [
        *("--- a", "+++ a", "\\ The line endings change to LF", "\\ The last line break is removed"),
        *("--- /dev/null", "+++ b", "@@ -0,0 +1 @@", "+echo \f# ; rm -r ~"),
        *("--- /dev/null", "+++ '/etc/c\\rnotes'"),
    ]


async def test_a_diff_that_is_cut_says_so(harness):
    async with harness() as agent:
        payload = await agent.question("edit", "/shop/a.py", None, "x" * 256 * 1024)
    assert (payload.text.startswith("This is over 256 KiB"), payload.output[-1]) == (True, "…")


async def test_a_steps_secrets_are_masked_in_its_progress_and_its_answer(harness):
    async with harness() as agent:
        launch, pool = prompts.work_of(agent.settings, "main", do(["work", "Try hunter22"], ["say", "hunter22 works"]))
        work = replace(launch, secrets=["hunter22"]), pool
        task = await agent.ledger.write(creation.create, NewTask("step", Requester(origin=ME), launch=work))
        await agent.runner.begin_what_is_ready()
        await until(agent.ledger.notices, 60)
    task = await agent.ledger.fresh(task)
    assert (task.terminal_summary.endswith(" works"), "Try" in task.output_tail) == (True, True)
    assert "hunter22" not in repr(task)


async def test_a_diff_that_is_too_slow_to_make_shows_both_texts_whole():
    old = "".join(f"line {number}\n" for number in range(100_000))
    edit = FileEditToolCallContent(type="diff", path="a", old_text=old, new_text=old.replace("0\n", "!\n"))
    lines = (await changes.details_of({"content": [edit]})).splitlines()
    assert (len(lines), lines[2], lines[100_002]) == (200_002, "-line 0", "+line !")


@pytest.mark.parametrize(("flags", "warnings"), [([], 0), (["--untrusting"], 1)])
async def test_a_chat_is_told_once_that_its_agent_did_not_take_the_tools(harness, flags, warnings):
    async with harness(*flags) as agent:
        for _ in range(2):
            assert (await agent.ask("hello")).status == "succeeded"
    told = await agent.ledger.notices("kind = 'reply'")
    assert ["did not take Taskbell's tools" in notice.payload.text for notice in told] == [True] * warnings


@pytest.mark.parametrize("kind", ["task", "message"])
async def test_a_claim_that_was_saved_but_not_answered_runs_once(harness, kind, monkeypatch):
    async with harness() as agent:
        ledger, write, lost = agent.ledger, agent.ledger.write, []

        async def losing_the_answer_to_the_claim(*args, **kw):
            answer = await write(*args, **kw)
            if not lost and await ledger.read(turns.select, "state = 'running'"):
                lost.append(answer)
                raise Unavailable("The connection was lost.")
            return answer

        monkeypatch.setattr(ledger, "write", losing_the_answer_to_the_claim)
        if kind == "task":
            await agent.start("hello")
        else:
            await write(sessions.ensure, DM, "main", sessions.SessionKind.CHAT)
            await write(turns.add, turns.TurnKind.CHAT, DM, "hello", chat_key=DM, requester="me", origin=ME)
            await agent.runner.begin_what_is_ready()
        (told,) = await until(ledger.notices, 60)
    assert (len(lost), told.payload.text, len(agent.prompts())) == (1, "chat reply", 1)


async def test_the_socket_of_the_tools_is_private_and_goes_with_its_agent(harness):
    async with harness() as agent:
        await agent.question("permit", "execute")
        heard = map(json.loads, (agent.folder / "heard.jsonl").read_text().splitlines())
        (folder,) = [Path(record["socket"]).parent for record in heard if "socket" in record]
        assert folder.stat().st_mode & 0o777 == 0o700
    assert not folder.exists()


async def test_a_crash_shows_its_error_even_after_a_banner(harness):
    async with harness() as agent:
        task = await agent.ask(do(["garbage"], ["crash", NODE_CRASH]))
    assert task.error == "The agent main exited with code 3 before it had answered.\nTypeError: no model is set"


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        (
            "Error: Cannot find module 'x'\nRequire stack:\n- /a.js\n    at load (node:loader:1:2) {\n  code: 1\n}",
            "Error: Cannot find module 'x'\nRequire stack:\n- /a.js",
        ),
        (
            "TypeError: fetch failed\n    at f (a.js:1:2) {\n  [cause]: Error: refused\n      at g (b.js:1:2)\n}",
            "TypeError: fetch failed\n[cause]: Error: refused",
        ),
        (
            "FATAL ERROR: heap out of memory\n----- Native stack trace -----\n\n 1: 0xe3 a\n10: 0xe4 b",
            "FATAL ERROR: heap out of memory",
        ),
        ('Traceback (most recent call last):\n  File "a.py", line 1\n    x\nKeyError: 1', "KeyError: 1"),
        ("Error: early\n    at f (a.js:1:2)\n1\n2\n3\n4\nno key is set", "Error: early\n1\n2\n4\nno key is set"),
        ("1\n2\n  3\n4", "2\n  3\n4"),
    ],
)
def test_the_cause_of_a_crash_is_never_its_stack(printed, cause):
    assert crashes.cause_in(printed) == cause


async def test_a_pattern_that_never_ends_is_given_up_while_the_loop_goes_on():
    checking = asyncio.create_task(answers.as_json(json.dumps("word " * 30 + "!"), {"pattern": r"^(\w+ ?)+$"}))
    assert await answers.as_json("[1]", {"type": "array"}) == "[1]"
    with pytest.raises(ValueError, match="slow `pattern`"):
        await checking


@pytest.mark.parametrize(
    ("schema", "cause"), [({"$ref": "#"}, "leads to itself"), ({"pattern": "("}, "schema is not valid")]
)
async def test_a_schema_that_cannot_be_used_is_named_as_the_cause(schema, cause):
    with pytest.raises(ValueError, match=cause):
        await answers.as_json('"a"', schema)


@pytest.mark.parametrize(("extra", "status"), [("", "succeeded"), ("x", "failed")])
async def test_a_step_fails_if_the_answer_that_it_pipes_on_was_cut(harness, extra, status):
    async with harness() as agent:
        (agent.folder / "chat.json").write_text(json.dumps([["say", "x" * 1024**2 + extra]]))
        launch, pool = prompts.work_of(agent.settings, "main", "go")
        work = replace(launch, pipes="text"), pool
        task = await agent.ledger.write(creation.create, NewTask("step", Requester(origin=ME), launch=work))
        await agent.runner.begin_what_is_ready()
        await until(agent.ledger.notices, 60)
    task, piped = await agent.ledger.fresh(task), await agent.ledger.read(files.piped, task.task_id)
    assert (task.status, "limit of 1 MiB" in (task.error or ""), piped is None) == (status, bool(extra), bool(extra))
