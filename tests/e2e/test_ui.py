"""The Control UI's guards and contents, by bare requests."""

import html
import re

import pytest

from benchmarks import history
from ledger import approvals
from ledger.approvals import Approvers, Option
from ledger.delivery.notices import NoticePayload
from ledger.questions.answers import Expected
from ledger.tasks import records as tasks
from ledger.timing import HOUR
from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.agents import do, tell
from tests.support.control_ui import UiClient, new_link
from tests.support.home import PEOPLE
from tests.support.ledgers import ClockedLedger

PIPING = """
env: {HIDDEN: plan-only}
steps:
  - {id: collect, run: echo piped-only}
  - {id: count, run: wc -c, stdin: $collect.stdout}
  - {id: review, approval: {approvers: [ana]}}
  - {id: ship, run: 'true', when: $review.approved}
"""


@pytest.fixture
async def owner(home):
    home.configure(**PEOPLE)
    await home.serve()
    async with UiClient(home) as actor:
        await actor.sign_in()
        yield actor
    home.check_log()


def listed(page):
    return re.findall(r'id="task-(\w+)"', page)


async def test_a_search_of_a_long_history_reaches_its_oldest_task(home):
    home.configure(**PEOPLE)
    history.fill(home.database, 10_100)
    await home.serve()
    async with UiClient(home) as owner:
        await owner.sign_in()
        assert listed(await owner.read("/ui/tasks", q="EXPORTS run-3779b1")) == ["b3779b1"]


async def test_a_link_needs_a_service_survives_a_preview_and_works_once(home):
    (await home.cli("ui")).refused(1, "No service is running", "taskbell serve")
    assert (await home.cli("ui", "--url", "example.com/taskbell")).code == 2
    await home.serve()
    link = (await home.cli("ui")).out.strip()
    assert link.startswith(f"{home.url}/ui/")
    async with UiClient(home) as previewer, UiClient(home) as owner:
        assert ((await previewer.get(link)).status_code, len(previewer.cookies)) == (200, 0)
        assert (await owner.redeem(link, headers={"Origin": "http://other.example"})).status_code == 403
        assert (await owner.redeem(link)).headers["location"] == "/ui/tasks"
        assert "has been used" in (await previewer.redeem(link)).text
        assert (await owner.redeem(link)).status_code == 303  # Whoever is signed in just goes on.
        assert "<h1>Tasks</h1>" in (await owner.get("/ui", follow_redirects=True)).text


async def test_nothing_is_shown_or_done_without_a_session_and_a_session_is_no_token(home, owner):
    task_id = await home.create("Private")
    await home.api.put(f"/v1/tasks/{task_id}/files/log", content="Private")
    pages = ("", "tasks", f"tasks/{task_id}", f"tasks/{task_id}/files/log", "sessions/agent:main:main", "flows")
    (cookie,) = owner.cookies.items()
    for headers in ({"Cookie": "=".join(cookie)}, {"Authorization": f"Bearer {cookie[1]}"}):
        for path in ("/v1/tasks", "/metrics", "/openapi.json"):
            assert (await owner.get(path, headers=headers)).status_code == 401
    await owner.press("/ui/sign-out")
    for headers in ({}, {"Cookie": "=".join(cookie)}, {"Authorization": f"Bearer {home.token}"}):
        for path in (*pages, "flows/x", "cron", "health", "events"):
            answer = await owner.get(f"/ui/{path}", headers=headers)
            assert (answer.status_code, "Private" in answer.text) == (401, False), path
            assert "default-src 'none'" in answer.headers["content-security-policy"]
        for path in (f"cancel/{task_id}", f"retry/{task_id}", "decide/x/approve/0"):
            assert (await owner.press(f"/ui/{path}", headers=headers)).status_code == 401


async def test_an_action_needs_a_post_from_our_own_page_with_its_token(home, owner):
    task_id = await home.create()
    cancel = f"/ui/cancel/{task_id}"
    assert (await owner.get(cancel)).status_code == 405
    for form in ({}, {"csrf": "é"}):
        assert (await owner.post(cancel, data=form)).status_code == 403
    for headers in (
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": ""},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert (await owner.press(cancel, headers=headers)).status_code == 403
    assert (await owner.post(cancel, content=b"x" * 300_000)).status_code == 413
    assert (await home.tasks())[0]["status"] == "queued"
    proxied = {"Origin": "https://bell.example", "X-Forwarded-Host": "bell.example"}
    assert (await owner.press(cancel, headers=proxied)).headers["location"] == f"/ui/tasks/{task_id}"
    assert (await owner.press(cancel)).status_code == 303  # As the second half of a double click.
    assert "had already ended: succeeded" in (await owner.press(f"/ui/cancel/{await home.complete()}")).text
    assert "Taskbell did not start it" in (await owner.press(f"/ui/retry/{task_id}")).text


async def test_files_only_download_and_a_long_log_shows_its_end(home, owner):
    task_id = await home.complete()
    lines = "".join(f"line {number}\n" for number in range(97_000))  # The end that is shown lies across two chunks.
    await home.api.put(f"/v1/tasks/{task_id}/files/log", content=f"{lines}{home.token}\n")
    await home.api.put(f"/v1/tasks/{task_id}/files/a%20%231.html", content="<h1>Report</h1>")
    page = await owner.read(f"/ui/tasks/{task_id}")
    shown = re.search(r"data-follow>(.*?)</pre>", page, re.DOTALL)[1]
    assert (f"{lines}[secret]\n".endswith(f"\n{shown}"), 60_000 < len(shown) < 70_000) == (True, True)
    answer = await owner.get(re.search(r'href="([^"]+\.html)"', page)[1])
    assert (answer.text, answer.headers["content-type"]) == ("<h1>Report</h1>", "application/octet-stream")
    assert answer.headers["content-disposition"].startswith("attachment;")


async def test_a_flow_shows_neither_its_plan_nor_what_it_pipes_and_keeps_to_its_approvers(home, owner):
    (home.path / "flow.yaml").write_text(PIPING)
    flow_id = (await home.cli("tasks", "flow", "run", "flow.yaml", "--json")).json["flowId"]

    async def is_asking():
        return "Needs a decision from ana" in await owner.read(f"/ui/flows/{flow_id}")

    await until(is_asking, 40)
    steps = [f"tasks/{task['taskId']}" for task in await home.tasks()]
    for path in ("tasks", "flows", f"flows/{flow_id}", *steps, *(f"{step}/files/log" for step in steps)):
        assert not re.search("piped-only|plan-only|/ui/decide", await owner.read(f"/ui/{path}")), path
    assert (await owner.get(f"/ui/{steps[-1]}/files/%2Fstdout")).status_code == 404
    assert "Only ana can decide" in (await owner.press(f"/ui/decide/{flow_id}/approve/0")).text
    await owner.press(f"/ui/cancel/{flow_id}")
    assert (await home.api.get(f"/v1/flows/{flow_id}")).json()["status"] == "cancelled"


async def test_a_flows_form_is_held_to_its_schema(home, owner):
    form = "{prompt: Which, responseSchema: {properties: {tags: {items: {pattern: ^v}}}}}"
    (home.path / "flow.yaml").write_text(f"steps: [{{id: form, input: {form}}}]")
    flow_id = (await home.cli("tasks", "flow", "run", "flow.yaml", "--json")).json["flowId"]
    url = re.search(r'action="(/ui/decide/\w+/answer/0)"', await owner.read(f"/ui/flows/{flow_id}"))[1]
    refused = await owner.post(url, data={"csrf": owner.csrf, "field-tags": "v1, 2"})
    assert "Item 2 of tags must match the pattern ^v" in refused.text
    await owner.post(url, data={"csrf": owner.csrf, "field-tags": "v1, v2"})
    assert (await home.api.get(f"/v1/flows/{flow_id}")).json()["status"] == "succeeded"


async def test_a_tasks_approval_has_a_button_for_each_answer(home, owner):
    task_id = await home.create()
    options = [Option("once", "Once", "approve"), Option("always", "Always", "approve"), Option("no", "No", "reject")]
    async with ClockedLedger(home.database) as ledger:
        task = await ledger.read(tasks.get, task_id)
        await ledger.write(
            approvals.ask,
            task,
            NoticePayload("Edit a file", text="notes.txt"),
            Approvers(),
            HOUR,
            Expected(options=tuple(options)),
        )
        page = await owner.read(f"/ui/tasks/{task_id}")
        buttons = re.findall(r'action="(/ui/decide/[^"]+)"', page)
        assert (len(buttons), "notes.txt" in page) == (3, True)
        await owner.press(buttons[1])
        assert (await ledger.read(approvals.find, task_id)).decision == "always"
    assert "already settled" in (await owner.press(buttons[2])).text


async def test_an_agents_permissions_and_how_it_ended(home, agents, fakes):
    chat, me = await agents.serve(fakes["telegram"]), "telegram:111"
    async with UiClient(home) as owner:
        await tell(chat, me, me, do(["permit", "delete"]))
        await chat.wait_for_post(me, "main asks", 60)
        await owner.sign_in()
        page = await owner.read("/ui/tasks")
        assert "rm -r cache" in page
        allow = re.search(r'action="(/ui/decide/[^"]+)"', page)[1]
        assert (await owner.press(allow)).headers["location"] == "/ui/tasks"
        await chat.wait_for_post(me, "permission: allow_once", 60)

        await chat.command(me, me, f"ask agent=codex Tidy\n{do(['permit', 'delete'], ['crash'])}")
        await chat.wait_for_post(me, "codex asks", 60)
        task = await home.task_where(agentId="codex")
        task_page, flow_page = f"/ui/tasks/{task['taskId']}", f"/ui/flows/{task['parentFlowId']}"
        card = re.search(r'(?s)<section id="approval-.*?</section>', await owner.read(flow_page))[0]
        assert ("rm -r cache" in card, f'href="{task_page}"' in card) == (True, True)
        await owner.press(re.search(r'action="([^"]+)"', card)[1])
        failed = await home.task_where(status="failed", deliveryStatus="delivered")
        assert re.search(r'(?s)id="result".*?>([^<>]+)</p>', await owner.read(flow_page))[1].strip()
        assert (await home.api.get(f"/v1/flows/{task['parentFlowId']}")).json()["error"] == failed["error"]
        page = await owner.read(task_page)
        assert ("<dt>Agent</dt><dd>codex" in page, page.count("the question, directly")) == (True, 1)
        session = await owner.read(f"/ui/sessions/{task['childSessionKey']}")
        assert ("acp · codex" in session, 'class="empty"' in session) == (True, False)

        await chat.command(me, me, f"ask agent=codex Look\n{do(['work', 'Look'])}")
        silent = await home.task_where(60, agentId="codex", status="succeeded")
        for path in ("/ui/tasks", f"/ui/tasks/{silent['taskId']}"):
            assert "The agent ended without an answer." in await owner.read(path)


@pytest.fixture(params=["sqlite", "postgres"])
def on_each_store(request, home):
    if request.param == "sqlite":
        yield
        return
    with postgres.scratch_database() as url:
        home.configure(database=url)
        yield


async def test_every_page_on_each_store(on_each_store, home, owner):
    await home.cli("cron", "add", "--name", "Check", "--every", "1d", "--command", "false")
    run = (await home.cli("cron", "run", "Check", "--json")).json["taskId"]
    await home.task_where(taskId=run, status="failed")
    assert re.search(rf'class="failed".*?href="/ui/tasks/{run}"', await owner.read("/ui/cron"), re.DOTALL)
    again = (await owner.press(f"/ui/retry/{run}")).headers["location"]
    assert f'href="{again}"' in await owner.read(f"/ui/tasks/{run}")

    lost = await home.complete("Gone", {"status": "lost"}, requesterSessionKey="agent:main:nowhere")
    assert f"taskbell tasks show {lost}" in await owner.read("/ui/health")
    await home.cli("event", "--next-heartbeat", "--session", "agent:main:quiet", "Renew it")
    assert "Renew it" in await owner.read("/ui/sessions/agent:main:quiet")
    assert listed(await owner.read("/ui/sessions/agent:main:nowhere")) == [lost]
    assert "last route" in await owner.read("/ui/sessions/agent:main:main")

    flow_id = (await home.post("/v1/flows", goal="Import", controllerId="mine", stateJson="state-only"))["flowId"]
    ids = [await home.create(f"Row {number}", parentFlowId=flow_id) for number in range(52)]
    first = await owner.read("/ui/tasks", q="row")
    older = await owner.read(html.unescape(re.search(r'class="more" href="([^"]+)"', first)[1]))
    assert (len(listed(first)), listed(first) + listed(older)) == (50, ids[::-1])
    assert listed(await owner.read("/ui/tasks", status="issues", runtime="cli")) == [lost]
    for task_id in ids[::-1]:  # The oldest ends last.
        await home.post(f"/v1/tasks/{task_id}/finish", status="succeeded")
    first = await owner.read("/ui/tasks", q="row")
    older = await owner.read(html.unescape(re.search(r'class="more" href="([^"]+)"', first)[1]))
    assert listed(first) + listed(older) == ids
    assert flow_id in await owner.read("/ui/flows")
    assert "state-only" not in await owner.read(f"/ui/flows/{flow_id}")

    for path, status in (
        ("tasks?q=%00&session=%00", 200),
        ("checks?skip=99", 200),
        ("tasks?status=x", 400),
        ("tasks?cursor=x", 400),
        ("sessions/%00", 400),
        ("tasks/%00", 404),
        ("flows/%00", 404),
        ("static/%00", 404),
        ("nothing", 404),
    ):
        assert (await owner.get(f"/ui/{path}")).status_code == status, path

    async with owner.stream("GET", "/ui/events") as stream:
        await home.cli("ui", "--sign-out-all")
        assert b"data: changed" in await stream.aread()  # It ends, which takes noticing another process's write.
    await owner.redeem(await new_link(home))
    async with owner.stream("GET", "/ui/events") as stream:
        assert await home.stop() == 0
        await stream.aread()  # One that the server had to cut off would raise.
