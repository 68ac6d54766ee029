"""`taskbell send` and `taskbell ask`, from the single file on Python 3.9, with each real SDK talking to its fake."""

import asyncio
import json
import signal
import sqlite3
import sys
from contextlib import closing

import pytest
from playwright.async_api import expect

from tests.fakes.pictures import png
from tests.fakes.slack import BOT_USER
from tests.fakes.waiting import until
from tests.support.control_ui import browser_page, new_link, open_live
from tests.support.home import PEOPLE, PLACES, Home, finished
from tests.support.single_file import sh, with_only_python39

ME, ANA, CHAT = PLACES["telegram"].me, PLACES["telegram"].ana, PLACES["telegram"].chat


@pytest.fixture
async def far(home, fakes, tmp_path):
    """A machine with the single file, and ana's token for one shared chat on each platform."""
    far = Home(tmp_path / "far")
    with_only_python39(far)
    home.reserve_port()
    home.configure(*fakes.values(), **PEOPLE)
    await home.serve()
    chats = [word for places in PLACES.values() for word in ("--to", places.chat)]
    token = (await home.cli("tokens", "add", "far", "--for", "ana", *chats)).out.strip()
    (far.path / "taskbell").write_bytes((await home.api.get("/taskbell.pyz")).content)
    (far.path / "taskbell").chmod(0o700)
    far.env |= {"TASKBELL_URL": home.url, "TASKBELL_TOKEN": token}
    await asyncio.gather(*(fake.connected() for fake in fakes.values()))
    yield far
    await far.close()
    home.check_log()


def start(far, script):
    return far.spawn("-c", script, program="/bin/sh")


def stored(home, query):
    with closing(sqlite3.connect(home.database)) as database:
        return database.execute(query).fetchall()


async def test_a_deploy_waits_for_one_answer_across_a_kill_of_the_service(home, far, fakes):
    scripts, posts = {}, {}
    for name, places in PLACES.items():
        scripts[name] = await start(far, f"taskbell ask 'Deploy?' --to {places.chat} && echo deployed")
    for name, places in PLACES.items():
        posts[name] = await fakes[name].wait_for_post(places.chat, "Deploy?")
    await until(lambda: stored(home, "SELECT count(shown_at) FROM approvals") == [(3,)])
    await home.stop(signal.SIGKILL)
    await home.serve()

    for name, places in PLACES.items():
        fake, post = fakes[name], posts[name]
        await fake.connected()
        question_id = post.buttons["Yes"].split()[1]
        assert "no access" in (await fake.press(post, "Yes", places.stranger)).text
        assert (await home.api.get(f"/v1/questions/{question_id}")).json()["status"] == "open"
        await asyncio.gather(
            fake.press(post, "Yes", places.ana), fake.command(places.me, places.me, f"approve {question_id}")
        )
        result = await finished(scripts[name])
        assert (result.code, result.out) == (0, "yes\ndeployed\n")
        await until(lambda post=post: "approved by" in post.text and not post.buttons)
        assert sum("Deploy?" in each.text for each in fake.posts_to(places.chat)) == 1
    assert stored(home, "SELECT count(*), count(DISTINCT ref) FROM history") == [(3, 3)]
    assert await home.tasks() == []


async def test_each_kind_of_answer_and_each_way_to_give_it(home, far, fakes):
    async def answer_on(fake, places):
        many = ",".join(f"host{number}" for number in range(9))
        kinds = {"Pick": f"--choices {many}", "Type": "--text", "Reply": "--text", "Stop": ""}
        asks = {text: await start(far, f"taskbell ask {text}? {how} --to {places.ana}") for text, how in kinds.items()}
        posts = {text: await fake.wait_for_post(places.ana, f"{text}?") for text in kinds}
        await until(lambda: not stored(home, "SELECT 1 FROM approvals WHERE shown_at IS NULL"))
        await fake.pick(posts["Pick"], "host7", places.ana)
        await fake.fill(await fake.press(posts["Type"], "Answer", places.ana), "two\nlines", places.ana)
        await fake.reply(posts["Reply"], places.ana, "Say $(date)  twice")
        await fake.press(posts["Stop"], "Decline", places.ana)
        results = [await finished(process) for process in asks.values()]
        assert [(result.code, result.out) for result in results] == [
            (0, "host7\n"),
            (0, "two\nlines\n"),
            (0, "Say $(date)  twice\n"),
            (1, "no\n"),
        ]
        assert "answered by ana: host7" in posts["Pick"].text

    await asyncio.gather(*(answer_on(fakes[name], places) for name, places in PLACES.items()))
    chat = fakes["telegram"]
    assert (await sh(far, "taskbell ask Anyone? --timeout 0.3s")).code == 124
    (await sh(far, "taskbell ask Sure? --choices Yes,later")).refused(2, "“Yes” cannot be a choice")
    (await sh(far, f"taskbell ask Sure? --to {ME}")).refused(125, "This token reports only to")
    (await sh(far, "taskbell ask Sure? --approvers me")).refused(125, "cannot write to the approvers")
    asker = await start(far, "exec taskbell ask Leaving?")
    post = await chat.wait_for_post(ANA, "Leaving?")
    asker.terminate()
    assert (await finished(asker)).code == 143
    await until(lambda: "withdrawn: the program that asked has stopped" in post.text and not post.buttons)

    question = await home.post("/v1/questions", text="Silent?", leaseSeconds=0.001, to=ME)
    waited = await home.api.get(
        f"/v1/questions/{question['questionId']}", headers={"Authorization": f"Bearer {far.env['TASKBELL_TOKEN']}"}
    )
    assert waited.status_code == 404
    await until(lambda: stored(home, "SELECT 1 FROM approvals WHERE decision = '(abandoned)'"))


async def test_a_slack_question_inside_a_thread_is_answered_by_writing_there(home, fakes):
    slack, places = fakes["slack"], PLACES["slack"]
    home.configure(slack, **PEOPLE)
    await home.serve()
    await slack.connected()

    async def ask(text, **more):
        asked = await home.post("/v1/questions", text=text, to=places.thread, **more)
        post = await slack.wait_for_post(places.thread, text)
        await until(lambda: not stored(home, "SELECT 1 FROM approvals WHERE shown_at IS NULL"))
        return post, f"/v1/questions/{asked['questionId']}?wait=30"

    post, deploy = await ask("Deploy?")
    for sender, text in ((places.stranger, "no"), (places.ana, "no"), (places.me, "let me look"), (places.me, "yes")):
        await slack.reply(post, sender, text)
    assert (await home.api.get(deploy)).json()["status"] == "approved"

    (post, first), (_, second) = await ask("Restart?"), await ask("Migrate?")
    await slack.reply(post, places.me, "yes")
    await slack.wait_for_post(places.thread, "Say which question")
    await slack.press(post, "Decline", places.me)
    assert (await home.api.get(first)).json()["status"] == "declined"
    await slack.reply(post, places.me, "no")
    assert (await home.api.get(second)).json()["status"] == "declined"

    post, name = await ask("Name?", freeText=True)
    await slack.reply(post, places.me, "lunch at noon")
    await slack.reply(post, places.me, f"<@{BOT_USER}> Big Bear")
    assert (await home.api.get(name)).json()["answer"] == "Big Bear"
    home.check_log()


async def test_messages_and_pictures_arrive_once_and_in_order_through_an_outage(home, far, fakes):
    chat = fakes["telegram"]
    (far.path / "loss.png").write_bytes(png())
    for name, places in PLACES.items():
        assert (await sh(far, f"taskbell send 'Loss @everyone' --attach '*.png' --to {places.chat}")).err == ""
        picture = await until(lambda name=name: next((post for post in fakes[name].posts if post.file), None))
        assert (picture.is_picture, picture.address) == (True, places.chat)
        assert (await fakes[name].wait_for_post(places.chat, "Loss")).pings == []
    (await sh(far, f"taskbell send hello --to {ME}")).refused(1, "This token reports only to")
    (await sh(far, "taskbell send --attach '*.gif'")).refused(2, "No file matches")
    assert await home.tasks() == []

    await home.stop(signal.SIGKILL)
    script = 'echo "one $TASKBELL_TOKEN" | taskbell send - --attach loss.png && rm loss.png && taskbell send two'
    result = await sh(far, f"taskbell run --to {CHAT} -- sh -c '{script}'")
    assert (result.code, result.err.count("The message is not in the ledger yet")) == (0, 2)
    assert (await sh(far, "taskbell ask Deploy? --timeout 0.3s")).code == 124
    await home.serve()
    await sh(far, "taskbell flush")
    await chat.wait_for_post(CHAT, "succeeded")
    await until(lambda: sum(post.is_picture for post in chat.posts) == 2 and not far.processes())
    told = [post.text.splitlines()[0] for post in chat.posts_to(CHAT) if not post.file]
    assert (told[1:3], len(told)) == (["one [secret]", "two"], 4)


async def test_a_python_task_sends_and_asks_in_its_own_chat(home, telegram):
    program = f"""
import json, taskbell_client
with taskbell_client.task("Train", to="{CHAT}") as t:
    t.send("epoch 1")
    print(json.dumps([taskbell_client.ask("Rate?", choices=[0.1, 0.2]), t.ask("Go on?", detail="rm -r old")]))
"""
    process = await home.spawn("-c", program, program=sys.executable)
    assert "Train" in (await telegram.wait_for_post(CHAT, "epoch 1")).text
    post = await telegram.wait_for_post(CHAT, "Rate?")
    assert "Rate?" in (await telegram.command(CHAT, ANA)).text
    question_id = post.buttons["Decline"].split()[1]
    assert "Only me can decide" in (await telegram.command(CHAT, ANA, f"answer {question_id} 0.1")).text
    assert "one of: 0.1, 0.2" in (await telegram.command(CHAT, ME, f"approve {question_id}")).text
    assert "answered by me: 0.2" in (await telegram.command(CHAT, ME, f"answer {question_id} 0.2")).text
    await telegram.press(await telegram.wait_for_post(CHAT, "rm -r old"), "Decline", ME)
    assert json.loads((await finished(process)).out) == [0.2, False]


async def test_a_question_is_withdrawn_when_the_call_that_waits_for_it_hangs_up(home, telegram):
    def call(text, **headers):
        return asyncio.create_task(home.api.post("/v1/questions?wait=600", json={"text": text}, headers=headers))

    calls = [call("Keyed?", **{"Idempotency-Key": "k"}), call("Plain?")]
    keyed, plain = [await telegram.wait_for_post(ME, text) for text in ("Keyed?", "Plain?")]
    for each in calls:
        each.cancel()
    await until(lambda: "the program that asked is gone" in plain.text and not plain.buttons)
    again = call("Keyed?", **{"Idempotency-Key": "k"})
    await telegram.press(keyed, "Yes", ME)
    assert (await again).json()["status"] == "approved"


async def test_the_page_answers_a_call_that_waits(home):
    home.configure(**PEOPLE)
    await home.serve()
    async with browser_page() as page:
        await open_live(page, await new_link(home))
        named = asyncio.create_task(home.post("/v1/questions?wait=60", text="Name?", freeText=True))
        await page.get_by_label("Your answer").fill("Big\n<b>Bear</b>")
        picked = asyncio.create_task(home.post("/v1/questions?wait=60", text="Where?", choices=["staging", "prod"]))
        await expect(page.get_by_role("heading", name="Where?")).to_be_visible()
        await page.get_by_role("button", name="prod Where?").press("Enter")
        assert (await picked)["answer"] == "prod"
        await page.get_by_role("button", name="Answer Name?").press("Enter")
        assert (await named)["answer"] == "Big\n<b>Bear</b>"
    home.check_log()


async def test_a_result_takes_along_the_message_that_still_waits_in_the_spool(home, telegram):
    leave = """from taskbell_client.messages import *
Outgoing(Spool(Path("state/spool")), None, "halfway", Place(), []).release()"""
    assert (await home.cli("run", "--label", "Train", "--", sys.executable, "-c", leave)).code == 0
    await telegram.wait_for_post(ME, "succeeded")
    assert [post.text.splitlines()[0] for post in telegram.posts] == ["halfway", "✅ Train"]
