"""The board, the time left, the help and the pointer, as the dispatcher gives them."""

from bot.presentation import cards
from ledger.addresses import Address
from ledger.delivery import live_cards
from ledger.maintenance import sweep
from ledger.tasks.records import NotifyPolicy, Status
from ledger.timing import DAY, MINUTE
from tests.support.chat import ANA, CHANNEL, GUEST, ME, controls, text_of

GATED = "name: release\nsteps: [{id: gate, approval: 'Ship 1.4?'}, {id: ship, run: 'true'}]"


def titles(reply):
    return [entry.title for entry in reply.card.entries]


async def test_older_and_newer_page_in_place_through_every_task_once(chat, ledger):
    for number in range(9):
        await ledger.ended(f"ended {number}", CHANNEL)
    await ledger.started("running", CHANNEL)
    await ledger.new("queued", CHANNEL)
    await ledger.new("secret", "slack:channel:C2")
    first = await chat.send("")
    assert titles(first) == ["1. 🔄 running", "2. ⏳ queued", "3. ✅ ended 8", "4. ✅ ended 7", "5. ✅ ended 6"]
    assert (first.card.facts, first.card.footer, "Newer" in controls(first.card)) == (
        "2 active · 9 ended",
        "+6 more",
        False,
    )
    second = await chat.press(first, "Older")
    last = await chat.press(second, "Older")
    assert titles(second) + titles(last) == [f"{11 - number}. ✅ ended {number}" for number in reversed(range(6))]
    assert (last.replaces_pressed, list(controls(last.card))) == (True, ["Details 11", "Newer", "Refresh"])
    assert "ended 0" in (await chat.press(last, "Details 11")).card.title
    assert titles(await chat.press(last, "Newer")) == titles(second)
    ledger.skip(DAY + 1)
    assert titles(await chat.press(last, "Refresh")) == titles(first)[:2]


async def test_failed_and_find_narrow_it_to_this_chat_and_page_too(chat, ledger):
    long_word = "Übersicht" * 12
    for number in range(6):
        await ledger.ended(f"report {number} {long_word}", CHANNEL, status=Status.FAILED, label=f"report {number}")
    ledger.skip(2 * DAY)
    await ledger.ended("backup", CHANNEL)
    await ledger.started(f"{long_word} report", CHANNEL, label="live report")
    await ledger.ended(f"report {long_word}", "slack:channel:C2", status=Status.FAILED)
    failed = await chat.send("failed")
    assert titles(failed)[0] == "1. ❌ report 5"
    assert titles(await chat.press(failed, "Older")) == ["6. ❌ report 0"]
    found = await chat.send(f"find {long_word.lower()} `REPORT`")
    assert titles(found)[:2] == ["1. 🔄 live report", "2. ❌ report 5"]
    assert titles(await chat.press(found, "Older", ANA)) == ["6. ❌ report 1", "7. ❌ report 0"]
    assert "another chat" in (await chat.press(found, "Older", place="slack:channel:C2")).card.text
    cancelled = await chat.press(found, "Cancel 1")
    assert (cancelled.card.title, "Cancelled live report" in cancelled.card.text) == (found.card.title, True)
    assert "No task of this chat" in (await chat.send("find report backup")).card.text
    assert (await chat.send("find")).card.text == "Write it as: /tasks find WORDS"
    assert "limited to 200" in (await chat.send("find " + "x" * 201)).card.text


async def test_what_waits_for_a_person_comes_first_and_is_answered_there(chat, ledger, simulator):
    await simulator.flow(GATED, requester="me")
    for number in range(6):
        await ledger.started(f"newer {number}", CHANNEL)
    board = await chat.send("")
    assert (len(titles(board)), titles(board)[0], board.card.entries[0].note) == (5, "1. ✋ release", "Ship 1.4?")
    assert board.card.facts == "1 waiting for a person · 6 active"
    assert "Approve" in controls((await chat.press(board, "Details 1")).card)
    refused = await chat.press(board, "Approve 1", ANA)
    assert (refused.card.text.startswith("Only me can"), refused.replaces_pressed) == (True, False)
    after = await chat.press(board, "Approve 1")
    assert (after.replaces_pressed, after.card.facts, "approved by me" in after.card.text) == (True, "7 active", True)


async def test_a_job_says_that_it_is_one_and_what_it_waits_behind(chat, ledger, simulator):
    chat.configure(jobs={"deploy": {"command": "true", "params": {"env": {"choices": ["a", "b"]}}}})
    assert (await chat.send("run deploy env=a")).card.text.startswith("Starting deploy env=a")
    running = await simulator.claim()
    behind = f"Waits behind deploy env=a ({running.task_id})."
    queued = (await chat.send("run deploy env=b")).card.text
    assert (queued.startswith("Queued deploy env=b"), queued.endswith(behind)) == (True, True)
    elsewhere = await chat.send("run deploy env=b", place="slack:channel:C2")
    assert elsewhere.card.text.endswith("Waits behind a run from another chat, and 1 more run.")
    rows = (await chat.send("")).card.entries
    assert [(row.facts.split(" · ")[0], row.note) for row in rows] == [("job", ""), ("job", behind)]
    assert (await ledger.fresh(running)).to_json(ledger.rules().people)["runtime"] == "cli"


async def test_a_cancel_button_from_the_last_release_still_works(chat, ledger):
    task = await ledger.started("deploy", CHANNEL)
    assert "Cancelled deploy" in (await chat.send(f"board-cancel {task.task_id}", pressed=True)).card.text


async def run_for(ledger, minutes, text, status=Status.SUCCEEDED, **details):
    task = await ledger.started(text, CHANNEL, **details)
    ledger.skip(round(minutes * MINUTE))
    await ledger.finish(task, status)


async def test_time_left_comes_from_earlier_successes_of_the_same_work(chat, ledger):
    for minutes in (3.9, 30, 3.8):
        await run_for(ledger, minutes, f"pg_dump --file {minutes}", label="backup")
    for _ in range(3):
        await run_for(ledger, 0.1, "pg_dump --file 1", Status.FAILED, label="backup")
    await run_for(ledger, 9, "sh -c 'sleep 540'", label="sh")
    tasks = [
        await ledger.started("pg_dump --file new", CHANNEL, label="backup"),
        await ledger.started("pg_dump --file new", CHANNEL, label="backup", requester="ana"),
        await ledger.started("sh -c 'make'", CHANNEL, label="sh"),
        await ledger.started("sh -c 'sleep 540'", CHANNEL, label="sh"),
    ]
    ledger.skip(MINUTE)
    said = [await ledger.read(cards.outlook, task) for task in tasks]
    assert said == ["usually 4m · about 3m left", "", "", "usually 9m · about 8m left"]
    assert said[0] in text_of((await chat.send("")).card)
    ledger.skip(4 * MINUTE)
    assert (await chat.send(f"show {tasks[0].task_id}")).card.text == "usually 4m · taking longer"


async def test_monthly_work_has_a_usual_time_though_its_tasks_are_gone(ledger):
    async def outlook(text):
        task = await ledger.new(text, CHANNEL, label="payroll")
        return await ledger.read(cards.outlook, task)

    for month, minutes in enumerate((4, 50, 3)):
        await run_for(ledger, minutes, f"pay --month {month}", label="payroll")
        ledger.skip(31 * DAY)
        assert (await sweep.sweep(ledger)).pruned == 1
    assert (await outlook("pay --month 3"), await outlook("pay --month 1")) == ("usually 4m", "usually 50m")
    ledger.skip(70 * DAY)
    await sweep.sweep(ledger)
    assert await outlook("pay --month 3") == ""


async def test_a_list_turns_in_place_only_for_whoever_opened_it(chat, ledger):
    for number in range(6):
        await ledger.ended(f"ended {number}", CHANNEL)
        await chat.send(f"remind 1h tea {number}")
    for command, onwards, back in (("", "Older", "Newer"), ("cron", "Next", "Previous")):
        mine = await chat.send(command)
        hers = await chat.press(mine, onwards, ANA)
        assert (titles(hers)[0][:2], hers.replaces_pressed) == ("6.", False)
        assert (await chat.press(hers, back, ANA)).replaces_pressed
        assert (await chat.press(mine, onwards)).replaces_pressed
        assert "no access" in (await chat.press(mine, onwards, GUEST)).card.text


async def test_a_live_card_keeps_its_times_true_with_no_progress_report_and_few_edits(ledger):
    async def redraws():
        await sweep.sweep(ledger)
        card = await ledger.read(live_cards.next_at, Address.parse(CHANNEL))
        if card:
            await ledger.write(live_cards.record_shown, card)
        ledger.skip(MINUTE)
        return card is not None

    await run_for(ledger, 9.5, "backup")
    await ledger.started("backup", CHANNEL, notify_policy=NotifyPolicy.STATE_CHANGES)
    assert [minute for minute in range(30) if await redraws()] == [*range(11), 13, 17, 22, 28]


async def test_help_is_grouped_and_shows_only_what_this_person_can_do_here(chat):
    chat.configure(open_chats=[CHANNEL], jobs={"deploy": {"command": "true"}})
    mine, anas, guests = [(await chat.send("help", sender)).card for sender in (ME, ANA, GUEST)]
    assert [entry.title for entry in guests.entries] == ["Look", "Schedules"]
    assert ["/tasks run" in text_of(card) for card in (mine, anas, guests)] == [True, False, False]
    assert ("/tasks cancel" in text_of(anas), "/tasks ask" in text_of(mine)) == (True, False)
    chat.configure(agents={"main": {"command": ["agent"]}})
    assert ["/tasks ask" in text_of((await chat.send("help", sender)).card) for sender in (ME, ANA)] == [True, False]


async def test_with_no_main_agent_talking_to_the_bot_gets_a_pointer(chat):
    for agents in ({}, {"coder": {"command": ["agent"]}}):
        chat.configure(agents=agents)
        for place in (ME, CHANNEL):
            assert "/tasks help" in (await chat.send(None, ME, place, text="hi", is_to_bot=True)).card.text
        assert await chat.send(None, text="lunch?") is None
        assert await chat.send(None, GUEST, GUEST, text="hi", is_to_bot=True) is None
