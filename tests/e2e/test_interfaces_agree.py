"""The same cancels through chat, the command line, HTTP, the page and MCP have the same effect.

Only the way of presenting the result differs. All five run in the test's process, on one ledger.
"""

import asyncio
import re
from uuid import uuid4

import httpx
import pytest
from mcp.server.mcpserver.exceptions import ToolError
from typer.testing import CliRunner

from adapters.contract import Inbound
from bot.agents import tool_server
from bot.chat.claim import Claim
from bot.chat.dispatcher import Dispatcher
from bot.cli import flows as flow_commands
from bot.cli import tasks as task_commands
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from bot.web.app import create_app
from ledger import approvals
from ledger.addresses import Address, Origin
from ledger.agents import sessions, turns
from ledger.flows import transitions as flow_transitions
from ledger.flows.lookup import find_task_or_flow
from ledger.people import history, sign_ins
from ledger.tasks import creation, transitions
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from tests.support.home import PEOPLE

ME = Address.parse("telegram:111")
ORIGIN = Origin.of_address(ME)
NAMES = {
    "chat": "me",
    "cli": "the operator",
    "http": "the operator",
    "page": "the owner, in the Control UI",
    "mcp": "the agent, for me",
}


class Interfaces:
    """Each method cancels, and returns what its caller is shown."""

    def __init__(self, settings, ledger, client):
        self.settings, self.ledger, self.client = settings, ledger, client

    async def chat(self, kind, ref):
        dispatcher = Dispatcher(self.settings, self.ledger, Claim(self.settings, self.ledger))
        return (await dispatcher.handle(None, Inbound(uuid4().hex, ME, ME, f"cancel {ref}"))).card.text

    async def cli(self, kind, ref):
        commands = flow_commands if kind == "flow" else task_commands
        result = await asyncio.to_thread(CliRunner().invoke, commands.app, ["cancel", ref])
        return f"{result.exit_code} {result.exception or result.output}"

    async def http(self, kind, ref):
        answer = await self.client.post(f"/v1/{kind}s/{ref}/cancel", headers={"Authorization": "Bearer operator"})
        return f"{answer.status_code} {answer.json().get('status') or answer.json()['error']}"

    async def sign_in(self):
        """Returns the field that each of the page's forms has."""
        await self.client.post("/ui/sign-in", data={"code": await self.ledger.write(sign_ins.new_link)})
        return {"csrf": re.search(r'name="csrf" value="(\w+)"', (await self.client.get("/ui/tasks")).text)[1]}

    async def page(self, kind, ref):
        answer = await self.client.post(
            f"/ui/cancel/{ref}", data=await self.sign_in(), headers={"Accept": "application/json"}
        )
        return f"{answer.status_code} {answer.json()['message']}"

    async def mcp(self, kind, ref):
        server = tool_server.build(self.settings, self.ledger, await self.ledger.write(begin_turn))
        try:
            return (await server.call_tool("tasks_cancel", {"id": ref})).structured_content["status"]
        except ToolError as error:
            return str(error)


async def begin_turn(tx):
    key = tx.people.session_at(ME)
    await sessions.ensure(tx, key, "main", sessions.SessionKind.CHAT)
    turn = await turns.add(tx, turns.TurnKind.CHAT, key, "", chat_key=key, requester=tx.people.owner, origin=ORIGIN)
    await turns.begin(tx, turn)
    return key


@pytest.fixture
async def interfaces(home, monkeypatch):
    home.configure(**PEOPLE)
    monkeypatch.setenv("TASKBELL_STATE_DIR", str(home.state))
    settings = SettingsProvider(StateFolder(home.state))
    async with settings.open_ledger() as ledger:
        transport, url = httpx.ASGITransport(create_app(settings, ledger, "operator")), "http://127.0.0.1"
        async with httpx.AsyncClient(transport=transport, base_url=url, headers={"Origin": url}) as client:
            yield Interfaces(settings, ledger, client)


async def make(tx, kind, ended_as=None):
    if kind == "flow":
        subject = await flow_transitions.create(
            tx, "work", "test", Requester(origin=ORIGIN), status="running", notify_policy="done_only"
        )
    else:
        subject = await creation.create(tx, creation.NewTask("work", Requester(origin=ORIGIN)))
    end = flow_transitions.end if kind == "flow" else transitions.end
    return await end(tx, subject, Outcome(ended_as)) if ended_as else subject


@pytest.mark.parametrize("kind", ["task", "flow"])
@pytest.mark.parametrize(
    ("ended_as", "shown"),
    [
        (None, ["Cancelled work", "0 .*ancelled", "200 cancelled", "200 Cancelled work", "cancelled"]),
        (
            Status.CANCELLED,
            [".*ended: cancelled", "0 .*ancelled", "200 cancelled", "200 Cancelled work", "cancelled"],
        ),
        (
            Status.SUCCEEDED,
            [".*ended: succeeded", "1 .*ended: succeeded", "200 succeeded", "409 .*ended: succeeded", "succeeded"],
        ),
    ],
)
async def test_a_cancel_ends_live_work_and_leaves_ended_work_alone(interfaces, kind, ended_as, shown):
    for (interface, name), pattern in zip(NAMES.items(), shown, strict=True):
        before = await interfaces.ledger.write(make, kind, ended_as)
        assert re.match(pattern, await getattr(interfaces, interface)(kind, before.ref)), interface
        after = await interfaces.ledger.read(find_task_or_flow, before.ref)
        if ended_as:
            assert after == before, interface
        else:
            assert (after.status, after.error) == ("cancelled", f"Cancelled by {name}.")


async def test_the_history_names_who_cancelled_and_from_where(interfaces):
    for interface in NAMES:
        task = await interfaces.ledger.write(make, "task")
        for _ in range(2):
            await getattr(interfaces, interface)("task", task.ref)
    entries = reversed(await interfaces.ledger.read(history.page, 100))
    sources = (str(ME), "terminal", "API", "Control UI", f"agent in {ME}")
    assert [(each.action, each.by, each.source) for each in entries] == [("cancel", "me", each) for each in sources]


async def test_a_job_from_the_page_or_an_agent_is_in_the_history_with_its_secret_masked(interfaces, home):
    params = {"env": {"choices": ["live"]}, "password": {"pattern": ".+"}}
    home.configure(jobs={"deploy": {"command": "true", "params": params, "approval": True}})
    interfaces.settings.reload((home.state / "taskbell.toml").read_text())
    ledger, values, csrf = interfaces.ledger, {"env": "live", "password": "kitten"}, await interfaces.sign_in()
    entered = await interfaces.client.post("/ui/jobs/deploy", data=csrf | {f"field:{k}": v for k, v in values.items()})
    form_id = entered.headers["location"].partition("=")[2]
    for step in ("confirm", "change"):
        page = (await interfaces.client.get("/ui/jobs/deploy", params={step: form_id})).text
        assert "live" in page and "kitten" not in page
    await interfaces.client.post("/ui/jobs/deploy", data=csrf | {"confirm": form_id})
    (question,) = await ledger.read(approvals.select, "TRUE")
    for path in (f"decide/{question.approval_id}/reject/1", f"retry/{question.task_id}"):
        await interfaces.client.post(f"/ui/{path}", data=csrf)
    server = tool_server.build(interfaces.settings, ledger, await ledger.write(begin_turn))
    await server.call_tool("job_run", {"name": "deploy", "params": values})
    entries = (await ledger.read(history.page, 100, job="deploy"))[::-1]
    assert [(each.action, each.source) for each in entries] == [
        *((action, "Control UI") for action in ("start", "reject", "retry")),
        ("start", f"agent in {ME}"),
    ]
    assert all(each.values == {"env": "live", "password": "[secret]"} for each in entries)
    assert "kitten" not in repr(entries)


async def test_a_cancel_of_a_lost_task_reaches_the_task_that_continues_it(interfaces):
    for interface in NAMES:
        lost = await interfaces.ledger.write(make, "task", Status.LOST)
        later = await interfaces.ledger.write(creation.continue_lost, lost)
        await getattr(interfaces, interface)("task", lost.ref)
        statuses = [(await interfaces.ledger.read(find_task_or_flow, each.ref)).status for each in (lost, later)]
        assert statuses == ["lost", "cancelled"], interface


async def test_an_unknown_id_is_refused_in_the_same_words(interfaces):
    for interface, start in zip(NAMES, ("", "1 ", "404 ", "404 ", ".*"), strict=True):
        assert re.fullmatch(
            f"{start}There is no task nothing.", await getattr(interfaces, interface)("task", "nothing")
        )
