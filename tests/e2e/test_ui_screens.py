"""What the pages say of waiting work and results, their buttons when pressed twice, and starting a job."""

import html
import re

import pytest
from playwright.async_api import expect

from bot.web.ui import questions
from tests.fakes.waiting import until
from tests.support.control_ui import UiClient, browser_page, new_link, open_live
from tests.support.home import PEOPLE

JOBS = {
    "deploy": {
        "description": "Ship the shop",
        "command": 'echo "$TASKBELL_ARG_ENV $TASKBELL_ARG_TAG"; exit 3',
        "params": {"env": {"choices": ["staging", "production"]}, "tag": {"pattern": r"v\d+", "default": "v1"}},
    },
    "private": {"command": "true", "allow": ["ana"]},
}
GATE = "steps: [{id: gate, approval: required}, {id: ship, run: 'true'}]"


@pytest.fixture
async def owner(home):
    home.configure(jobs=JOBS, **PEOPLE)
    await home.serve()
    async with UiClient(home) as client:
        await client.sign_in()
        yield client
    home.check_log()


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", page)).split())


def listed(page):
    return re.findall(r'id="task-(\w+)"', page)


async def has_ended(home, count):
    tasks = await home.tasks()
    return len(tasks) == count and all(task["status"] == "failed" for task in tasks) and tasks


async def test_what_waits_is_named_and_nothing_pushes_running_work_or_approvals_off(home, owner):
    told = (await home.post("/v1/tasks", task="Nightly report", status="succeeded", to="slack:channel:C1"))["taskId"]
    await home.post("/v1/tasks", task="Quiet", status="succeeded", notifyPolicy="silent")
    health = await owner.read("/ui/health")
    assert "Waiting to be sent · 1 " in words(health) and f'href="/ui/tasks/{told}"' in health
    assert "slack:channel:C1" in words(health) and re.search("no slack account", words(health), re.IGNORECASE)
    assert listed(await owner.read("/ui/tasks", status="undelivered")) == [told]
    assert "Not sent yet. It waits" in words(await owner.read(f"/ui/tasks/{told}"))

    await home.post(
        "/v1/tasks", task="For nobody", status="succeeded", summary="Done", requesterSessionKey="agent:main:x"
    )
    assert "For nobody Done waiting for" in words(await owner.read("/ui/sessions/agent:main:x"))
    assert "Held up: no platform is set up" in words(await owner.read("/ui/health"))

    running = await home.create("Long", status="running")
    queued = [await home.create(f"Row {number}") for number in range(52)]
    first = await owner.read("/ui/tasks", status="active")
    older = await owner.read(html.unescape(re.search(r'class="more" href="([^"]+)"', first)[1]))
    assert listed(first) + listed(older) == [running, *queued[::-1]]

    (home.state / "gate.yaml").write_text(GATE)
    home.configure(jobs={"gate": {"flow": "gate.yaml", "concurrency": 20}})
    await until(lambda: is_ok(owner, "/ui/jobs/gate"))
    for _ in range(11):
        await owner.press("/ui/jobs/gate")

    async def cards():
        return len(re.findall(r'<section id="approval-', await owner.read("/ui/tasks"))) == 11

    await until(cards)
    flow = re.search(r'href="(/ui/flows/\w+)"', await owner.read("/ui/tasks"))[1]
    approve, reject = re.findall(r'action="(/ui/decide/[^"]+)"', await owner.read(flow))
    assert [(await owner.press(url)).status_code for url in (approve, approve, reject)] == [303, 303, 409]


async def test_a_page_says_when_it_cannot_show_every_question(home, owner):
    for number in range(questions.SHOWN):
        await home.post("/v1/questions", text=f"Deploy {number}?")
    assert "More questions wait" not in await owner.read("/ui/tasks")
    await home.post("/v1/questions", text="One more?")
    assert "More questions wait" in await owner.read("/ui/tasks")


async def is_ok(owner, path):
    return (await owner.get(path)).status_code == 200


async def test_a_job_starts_once_and_retry_is_offered_only_where_it_can_start(home, owner):
    async def send(key="k1", **values):
        fields = {f"field:{name}": value for name, value in values.items()}
        return await owner.post("/ui/jobs/deploy", data={"csrf": owner.csrf, "key": key, **fields})

    assert re.findall(r'id="job-(\w+)"', await owner.read("/ui/jobs")) == ["deploy"]
    assert (await owner.press("/ui/jobs/private")).status_code == 403
    assert (await owner.post("/ui/jobs/deploy", data={"field:env": "staging"})).status_code == 403
    refused = await send(tag='"><b>')
    assert refused.status_code == 400 and "<b>" not in refused.text
    assert "env needs a value" in refused.text and "tag must match" in refused.text
    to_confirm = (await send(env="staging", tag="`v7`")).headers["location"]
    assert "envstaging tagv7" in words(await owner.read(to_confirm)) and await home.tasks() == []
    assert 'value="v7"' in await owner.read(to_confirm.replace("confirm=", "change="))
    first, second = [(await owner.confirm(to_confirm, key="k2")).headers["location"] for _ in range(2)]
    assert (await owner.confirm(to_confirm, key="k3")).headers["location"] == to_confirm
    assert "done already" in await owner.read(to_confirm)
    (task,) = await until(lambda: has_ended(home, 1))
    assert (first, second, task["task"]) == (f"/ui/tasks/{task['taskId']}", first, "deploy env=staging tag=v7")
    assert "Kindjob" in words(await owner.read(first))
    assert "Control UI" in (await home.cli("history")).out

    async def offers_retry(path):
        return "/ui/retry/" in await owner.read(path)

    await until(lambda: offers_retry(first))
    again, same = [(await owner.press(f"/ui/retry/{task['taskId']}")).headers["location"] for _ in range(2)]
    assert again == same != first
    assert f"Retry of{task['taskId']}" in words(await owner.read(again))
    await until(lambda: offers_retry(again))
    assert not await offers_retry(first)
    home.configure(jobs={"other": {"command": "true"}})
    await until(lambda: is_ok(owner, "/ui/jobs/other"))
    assert not await offers_retry("/ui/tasks")

    await owner.redeem(await new_link(home))  # The token in hand is now that of an older tab.
    assert (await owner.press("/ui/sign-out", headers={"Origin": "http://other.example"})).status_code == 403
    for forged in ("", "0" * 128, owner.csrf[:64] + "0" * 64):
        assert (await owner.post("/ui/sign-out", data={"csrf": forged})).status_code == 403
    assert (await owner.press(f"/ui/cancel/{task['taskId']}")).status_code == 403
    assert (await owner.press("/ui/sign-out")).status_code == 303
    assert (await owner.get("/ui/tasks")).status_code == 401


async def test_on_a_phone_a_form_a_double_click_and_a_turn_upright(home, owner):
    async with browser_page(viewport={"width": 740, "height": 360}) as page:
        await open_live(page, await new_link(home))
        await page.get_by_role("link", name="Start a job").click()
        await page.get_by_role("link", name="Ship the shop").click()
        await page.get_by_label("env").select_option("production")
        await page.get_by_role("button", name="Continue").click()
        await expect(page.locator("#job dl")).to_contain_text("production")
        await page.get_by_role("button", name="Start").dblclick()
        await expect(page.locator("h1")).to_have_text("deploy env=production tag=v1")
        await page.get_by_role("button", name="Retry").dblclick()
        await expect(page.locator("#toast")).to_contain_text("Retrying")
        await until(lambda: has_ended(home, 2))

        task_id = await home.create("Train", status="running")
        lines = "".join(f"{number} {'word ' * 16}\n" for number in range(60))
        await home.post(f"/v1/tasks/{task_id}/progress", output=lines)
        await open_live(page, f"{home.url}/ui/tasks/{task_id}")
        await page.set_viewport_size({"width": 360, "height": 740})
        await home.post(f"/v1/tasks/{task_id}/progress", output=f"{lines}upright")
        await expect(page.locator(".log")).to_contain_text("upright")
        await page.locator(".log").evaluate("log => log.scrollTop = 0")
        await expect(page.locator(".log")).to_have_class("log paused")

        await page.get_by_role("button", name="Cancel").dblclick()
        await expect(page.locator("#heading")).to_contain_text("cancelled")
        await expect(page.locator("#toast:not(.problem)")).to_contain_text("Cancelled")
