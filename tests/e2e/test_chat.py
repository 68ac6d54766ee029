"""The installed `taskbell serve`, with each real SDK talking to its fake."""

import re
import signal
import sqlite3
from contextlib import closing

from tests.fakes.waiting import until
from tests.support.home import PEOPLE, PLACES, finished, is_gone


async def test_from_a_token_to_the_first_notice(new_home, fake, places):
    home = new_home
    home.configure(fake)
    await home.serve()
    code = (await until(lambda: re.search(r"/tasks claim (\w+)", home.log)))[1]
    assert "not valid" in (await fake.command(places.stranger, places.stranger, "claim WRONG")).text
    assert "now the owner" in (await fake.command(places.me, places.me, f"Claim {code.lower()}")).text
    assert "no access" in (await fake.command(places.ana, places.ana, f"claim {code}")).text
    script = await home.spawn("run", "--to", places.me, "--", "sh", "-c", "read line; echo 41 passed", stdin=-1)
    task = await home.task_where(status="running")
    assert task["taskId"] in (await fake.command(places.me, places.me)).text
    assert (await finished(script, b"\n")).err == ""
    notice = await fake.wait_for_post(places.me, "41 passed")
    assert all(words in notice.text for words in ("✅ sh", task["taskId"], "succeeded in"))
    assert "result delivered" in await until(lambda: details_once_delivered(fake, notice, places.me))
    assert await home.stop() == 0


async def details_once_delivered(fake, notice, sender):
    text = (await fake.press(notice, "Details", sender)).text
    return text if "not sent yet" not in text else None


async def test_seven_tasks_give_a_board_of_five_that_nobody_else_sees(bot, fake, places):
    ids = [await bot.create(f"private job {number}", to=places.chat) for number in range(7)]
    board = await fake.command(places.chat, places.ana)
    assert [task_id in board.text for task_id in ids] == [False] * 2 + [True] * 5
    assert "+2 more" in board.text

    for place in (places.other_chat, places.ana):
        elsewhere = await fake.command(place, places.ana)
        assert "7 active · 7 total" in elsewhere.text
        assert "private" not in elsewhere.text
        assert (await fake.command(place, places.ana, f"show {ids[0]}")).text == f"There is no task {ids[0]}."
    assert "private job 0" in (await fake.command(places.me, places.me, f"show {ids[0]}")).text

    turned_away = await fake.command(places.chat, places.stranger)
    assert (
        turned_away.text
        == f"You have no access here. To be added, give your id {places.stranger} to this bot's operator."
    )
    await fake.command(places.chat, places.stranger, f"cancel {ids[0]}", wait=False)
    await fake.press(board, "Cancel 1", places.stranger, wait=False)
    ids.append(await bot.create("newest", to=places.chat))
    assert await fake.press(board, "Refresh", places.ana) is board
    assert "+3 more" in board.text
    assert sum("no access" in post.text for post in fake.posts) == 1
    assert {task["status"] for task in await bot.tasks()} == {"queued"}


async def test_a_notice_lands_in_its_thread_or_topic_and_the_board_works_there(bot, fake, places):
    task_id = await bot.complete(to=places.thread)
    await fake.wait_for_post(places.thread, task_id)
    board = await fake.command(places.thread, places.me)
    assert (board.address, task_id in board.text) == (places.thread, True)
    assert places.thread in (await fake.command(places.thread, places.me, "here")).text
    assert (task_id in (await fake.command(places.chat, places.me)).text) == (fake.name == "slack")
    assert [post.address for post in fake.posts if not post.is_reply] == [places.thread]


async def test_a_partial_origin_is_completed_from_the_last_route(bot, fake, places):
    here = await fake.command(places.thread, places.me, "here")
    session = re.search(r"agent:main:\S+", here.text)[0]
    task_id = await bot.complete(requesterOrigin={"channel": fake.name}, requesterSessionKey=session)
    await fake.wait_for_post(places.thread, task_id)
    await bot.task_where(deliveryStatus="delivered")
    assert (await bot.show(task_id))["timeline"][-1]["detail"] == f"directly, to {places.thread}"


async def test_a_task_with_no_origin_is_brought_by_a_wake_and_not_by_the_tick(home, fakes, fake, places):
    home.configure(*fakes.values(), heartbeat={"every": 0}, **PEOPLE)
    await home.serve()
    await fake.command(places.me, places.me)
    assert (await home.cli("run", "--", "echo", "all done")).code == 0
    await fake.wait_for_post(places.me, "all done")
    task = await home.task_where(deliveryStatus="delivered")
    timeline = (await home.show(task["taskId"]))["timeline"]
    assert [event["kind"] for event in timeline[-2:]] == ["session_queued", "delivered"]
    assert sum(len(each.posts) for each in fakes.values()) == 2


async def test_cancel_works_after_a_restart_and_stops_the_work(bot, fake, places):
    command = await bot.spawn("run", "--to", places.chat, "--", "sh", "-c", "echo $$ > pid; exec sleep 600")
    task = await bot.task_where(status="running")
    board = await fake.command(places.chat, places.me)
    await bot.stop(signal.SIGKILL)
    await bot.serve()
    refused = await fake.press(board, "Cancel 1", places.ana)
    assert refused.text == f"Only the requester of {task['taskId']} and operators can cancel it."
    await fake.press(board, "Cancel 1", places.me)
    assert "Cancelled sh" in board.text
    assert (await finished(command)).code == 143
    assert is_gone(await bot.pid_in("pid"))
    await until(lambda: any("Cancelled by me" in post.text for post in fake.posts if not post.is_reply))
    assert "stopped" in [event["kind"] for event in (await bot.show(task["taskId"]))["timeline"]]


async def test_the_cancel_button_asks_again_for_old_work(bot, fake, places):
    await bot.create("deploy", to=places.me, ageMs=11 * 60_000)
    board = await fake.command(places.me, places.me)
    question = await fake.press(board, "Cancel 1", places.me)
    assert "Cancel deploy?" in question.text
    await fake.press(question, "Keep it", places.me)
    assert "Left deploy" in question.text
    await bot.task_where(status="queued")
    await fake.press(await fake.press(board, "Cancel 1", places.me), "Yes, cancel", places.me)
    await bot.task_where(status="cancelled")


async def test_commands_as_typed_on_a_phone(bot, fake, places):
    task_id = await bot.create("deploy", to=places.me)
    for typed, answer in (
        (f"  Show   {task_id.upper()} ", "deploy"),
        (f"NOTIFY {task_id[:4]} Silent", "is now silent"),
        (f"notify {task_id} loud", "The policy is one of done_only, state_changes, silent."),
        ("cancle x", "Did you mean cancel?"),
        ("cancel", "Write it as: /tasks cancel ID"),
        ("status", task_id),
        ("help", "/tasks notify ID POLICY"),
        (f"cancel {task_id}.", "Cancelled deploy"),
        (f"cancel {task_id}", "had already ended: cancelled"),
    ):
        assert answer in (await fake.command(places.me, places.me, typed)).text.replace("\u200b", "").replace(
            "\u2060", ""
        )


async def test_telegram_spellings_of_the_command(home, telegram):
    task_id = await home.create(to="telegram:-100123")
    name = re.search(r"connected as @?(\w+)", await until(lambda: "connected as" in home.log and home.log))[1]
    for count, typed in enumerate(
        ("/Tasks", f"/tasks@{name}", f"/TASKS@{name.upper()}   show  {task_id}", "/status"), 1
    ):
        await telegram.say("telegram:-100123", "telegram:111", typed)
        await until(lambda count=count: len(telegram.posts) == count)
    assert all(task_id in post.text for post in telegram.posts)


async def test_a_log_goes_only_to_its_requester_in_private(bot, fake, places):
    await bot.cli("run", "--to", places.chat, "--notify", "silent", "--", "seq", "1", "100")
    (task,) = await bot.tasks()
    assert "Only the requester" in (await fake.command(places.chat, places.ana, f"log {task['taskId']}")).text
    assert "in your DMs" in (await fake.command(places.chat, places.me, f"log {task['taskId']}")).text
    tail, whole = fake.posts_to(places.me)
    assert ("99\n100" in tail.text, whole.file[1].split()) == (True, [b"%d" % number for number in range(1, 101)])
    fake.refuse(places.me)
    assert (
        "could not be sent to you in private"
        in (await fake.command(places.chat, places.me, f"log {task['taskId']}")).text
    )
    assert not any("99\n100" in post.text for post in fake.posts_to(places.chat))


async def test_an_open_chat_lets_anyone_look_but_not_touch(home, fake, places):
    home.configure(fake, open_chats=[places.chat], **PEOPLE)
    await home.serve()
    task_id = await home.create(to=places.thread)
    assert task_id in (await fake.command(places.thread, places.stranger)).text
    assert "Only the requester" in (await fake.command(places.thread, places.stranger, f"cancel {task_id}")).text
    assert "no access" in (await fake.command(places.other_chat, places.stranger)).text


async def test_a_redelivered_or_stale_command_changes_nothing(bot, fake, places):
    task_id = await bot.create(to=places.me)
    await fake.command(places.me, places.me, f"notify {task_id} silent")
    await bot.cli("tasks", "notify", task_id, "done_only")
    await fake.redeliver()
    assert "too old" in (await fake.command(places.me, places.me, f"cancel {task_id}", age=301)).text
    task = await bot.show(task_id)
    assert (task["status"], task["notifyPolicy"]) == ("queued", "done_only")


async def test_the_board_answers_while_another_process_holds_the_write_lock(bot, fake, places):
    task_id = await bot.create(to=places.me)
    with closing(sqlite3.connect(bot.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert task_id in (await fake.command(places.me, places.me)).text


async def test_someone_who_is_removed_loses_access_without_a_restart(home, telegram):
    task_id = await home.create(to="telegram:222", requestedBy="ana")
    board = await telegram.command("telegram:222", "telegram:222")
    home.configure(people={"me": PEOPLE["people"]["me"]})
    await until(lambda: "read again" in home.log)
    assert "no access" in (await telegram.press(board, "Cancel 1", "telegram:222")).text
    await home.post(f"/v1/tasks/{task_id}/finish", status="succeeded")
    await home.task_where(deliveryStatus="parent_missing")


async def test_several_accounts_of_each_platform_in_one_process(home, fakes):
    home.configure(
        **PEOPLE, **{name: {each: fake.settings(each) for each in ("default", "work")} for name, fake in fakes.items()}
    )
    await home.serve()
    for name, fake in fakes.items():
        chat = PLACES[name].chat
        assert f"{chat}@work" in (await fake.command(chat, PLACES[name].me, "here", account="work")).text
        for to, account in ((chat, "work"), (f"{chat}@default", "default")):
            assert (await fake.wait_for_post(chat, await home.complete(to=to))).account == account
