"""Picking, filling in, replying and paging, as a person does them on each platform."""

import pytest

from adapters.contract import MAX_CHOICES, Button, Card, Entry, Menu, Prompt, Reply
from tests.adapters.harness import AdapterHarness, running
from tests.fakes.waiting import until

FORM = Card("deploy", buttons=(Button("Set version", "form f1 version"),))
PROMPT = Prompt("deploy", "Which version?", "form f1 version", placeholder="such as 1.4", initial="1.3")


async def opened_prompt(harness, place, prompt=PROMPT):
    harness.host.reply = Reply(FORM)
    form = await harness.fake.command(place, harness.user, "run deploy")
    harness.host.reply = Reply(FORM, replaces_pressed=True, prompt=prompt)
    return form, await harness.fake.press(form, "Set version", harness.user)


async def test_a_pick_is_a_press_of_that_choice(harness):
    choices = tuple(Button(f"{number} {'é' * 200}", f"set {number} ".ljust(60, "x")) for number in range(MAX_CHOICES))
    post = await harness.send(harness.thread, Card("deploy", menu=Menu("env " * 90, choices), buttons=FORM.buttons))
    harness.host.reply = Reply(Card("picked"), replaces_pressed=True)

    assert await harness.fake.pick(post, list(post.choices)[24], harness.user) is post

    [heard] = harness.host.heard
    assert (heard.command, heard.pressed, str(heard.place)) == (choices[24].command, True, harness.thread)
    assert (post.text, post.choices, harness.fake.violations) == ("picked", {}, [])


@pytest.mark.parametrize(("where", "typed"), [("user", "/help"), ("thread", "a <b> & `c`\n😀")])
async def test_a_prompt_is_filled_in_after_a_restart_and_its_card_changes(harness, where, typed):
    place = getattr(harness, where)
    form, prompt = await opened_prompt(harness, place)
    assert prompt.is_prompt
    assert all(words in prompt.text for words in ("deploy", "Which version?", "such as 1.4", "1.3"))
    await harness.heard_so_far()
    await harness.stop()

    async with AdapterHarness(harness.fake) as again:
        again.host.reply = Reply(Card("version set"), replaces_pressed=True)
        assert await again.fake.fill(prompt, typed, again.user) is form

    heard = again.host.heard[-1]
    assert (heard.command, heard.value, heard.pressed, str(heard.place)) == (PROMPT.command, typed, True, place)
    assert (form.text, harness.fake.violations) == ("version set", [])


async def test_a_refused_value_shows_why_and_can_be_typed_again(harness):
    harness.host.reply = Reply(Card(text="Say which version."), prompt=PROMPT)
    prompt = await harness.fake.command(harness.chat, harness.user, "run deploy")
    harness.host.reply = Reply(Card(text="That is no version."), replaces_pressed=True, prompt=PROMPT)

    refusal = await harness.fake.fill(prompt, "soon", harness.user)

    assert (refusal.text, refusal.buttons) == ("That is no version.", {"Fill in": PROMPT.command})
    assert (await harness.fake.press(refusal, "Fill in", harness.user)).is_prompt
    assert (harness.host.heard[-1].value, harness.fake.violations) == (None, [])


@pytest.mark.parametrize("words", ["", "<@U1> 😀" * 900])
async def test_any_prompt_fits(harness, words):
    _, prompt = await opened_prompt(harness, harness.user, Prompt(words, words, "é" * 30, words, words, True))
    await harness.fake.fill(prompt, "x", harness.user)
    assert (harness.host.heard[-1].command, prompt.pings, harness.fake.violations) == ("é" * 30, [], [])


@pytest.mark.parametrize("name", ["slack", "discord"])
async def test_a_modal_that_is_too_late_becomes_a_button(name, prompt_acknowledgements):
    async with running(name) as harness:
        harness.fake.trigger_seconds = 0
        harness.host.reply = Reply(Card(text="Say which version."), prompt=PROMPT)
        exchange = await harness.deliver(harness.chat, lambda each: harness.fake.command_event(each, "slow", 0))
        await until(lambda: exchange.acknowledged)
        harness.host.release.set()
        assert (await until(lambda: exchange.answer)).buttons == {"Fill in": PROMPT.command}


async def test_a_slack_modal_left_open_for_long_is_still_answered():
    async with running("slack") as harness:
        _, prompt = await opened_prompt(harness, harness.chat)
        harness.fake.expire_response_urls()
        harness.host.reply = Reply(Card("version set"), replaces_pressed=True)
        answer = await harness.fake.fill(prompt, "1.4", harness.user)
        assert (answer.text, answer.private) == ("version set", True)


async def test_a_telegram_group_keeps_no_form_once_it_is_done():
    async with running("telegram") as harness:
        harness.fake.privacy_mode = True
        form, prompt = await opened_prompt(harness, harness.chat)
        assert (prompt.pings, prompt.payload["reply_markup"]["selective"]) == (["111"], True)
        harness.host.reply = Reply(Card(text="Started."), replaces_pressed=True, is_ack=True)
        await harness.fake.fill(prompt, "1.4", harness.user)
        await harness.fake.command(harness.chat, harness.user, "run deploy")
        assert (form.is_deleted, prompt.is_deleted, harness.fake.posts) == (True, True, [])


async def test_a_reply_names_our_message_and_every_event_its_sender(harness):
    harness.fake.names[harness.address(harness.user).platform_id] = "Änne K"
    sent_id = await harness.adapter.send(harness.address(harness.chat), Card("Which tag?"), "key")
    await harness.fake.reply(harness.fake.posts[-1], harness.user, "v2 & up")
    [heard] = await until(lambda: harness.host.heard)
    assert (heard.command, heard.text, heard.reply_to) == (None, "v2 & up", sent_id)

    _, prompt = await opened_prompt(harness, harness.chat)
    await harness.fake.fill(prompt, "1.4", harness.user)
    assert [each.sender_name for each in harness.host.heard] == ["Änne K"] * 4


async def test_a_full_board_has_every_button_and_pages_in_place(harness):
    rows = [(str(number), ("Yes", "No", "Open") if number < 3 else ("Open", "Cancel")) for number in range(1, 6)]
    entries = tuple(
        Entry(f"{tag}. deploy", f"task0{tag}", buttons=tuple(Button(verb, f"{verb} {tag}") for verb in verbs), tag=tag)
        for tag, verbs in rows
    )
    paging = (Button("Newer", "page 1"), Button("Older", "page 3"), Button("Refresh", "page 2"))
    harness.host.reply = Reply(Card("Tasks", entries=entries, buttons=paging))
    board = await harness.fake.command(harness.chat, harness.user)

    assert list(board.buttons) == [f"{verb} {tag}" for tag, verbs in rows for verb in verbs] + [b.label for b in paging]
    if harness.fake.name == "discord":
        assert [len(row["components"]) for row in board.payload["components"]] == [3, 3, 2, 4, 3]
    harness.host.reply = Reply(Card("Page 3"), replaces_pressed=True)
    assert await harness.fake.press(board, "Older", harness.user) is board
    assert (board.text, harness.fake.posts) == ("Page 3", [board])


async def test_the_longest_choices_of_a_question_can_be_read_whole_and_told_apart(harness):
    labels = [f"{'ש' * 36}{number:03}{'x' * 36}" for number in range(MAX_CHOICES)]
    menu = Menu("Choose one", tuple(Button(label, f"answer ap1234/{number}") for number, label in enumerate(labels)))
    post = await harness.send(harness.chat, Card("Which?", text="&" * 1000, output="<" * 1200, menu=menu))
    assert all(label in post.text or label in post.choices for label in labels)
    assert (len(post.choices), post.pings, post.markup) == (MAX_CHOICES, [], [])


async def test_a_label_full_of_mentions_is_accepted(harness):
    post = await harness.send(harness.chat, Card("Which?", buttons=(Button("<@U1>" * 15, "a"), Button("<" * 99, "b"))))
    assert (len(post.buttons), post.pings, post.markup) == (2, [], [])
