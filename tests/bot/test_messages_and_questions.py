"""What programs send and ask, on a real ledger with a clock that the test moves."""

import io

import pytest

from bot.delivery import composer, contents
from bot.operations import messages, questions
from bot.operations.calls import Caller
from bot.operations.decide import decide
from bot.presentation import approval_cards
from bot.service.askers import AskerWatch
from ledger import approvals
from ledger.addresses import Address
from ledger.delivery import messages as outgoing
from ledger.delivery import outbox
from ledger.errors import Forbidden, Invalid, NotFound, TooLarge
from ledger.forms import records as forms
from ledger.inlets import webhooks
from ledger.maintenance import move_chat, restore, sweep
from ledger.people import history, quotas, tokens
from ledger.tasks.files import CHUNK_BYTES
from ledger.timing import DAY, HOUR, SECOND

CHAT = "telegram:-100123"
OPERATOR = Caller()


@pytest.fixture
async def reporter(ledger):
    return Caller(await ledger.read(tokens.identify, await ledger.write(tokens.add, "ci", "ana", [CHAT])))


async def ask(ledger, caller=OPERATOR, key=None, **body):
    asked, _ = await ledger.write(questions.ask, caller, questions.Ask(**{"text": "Deploy?", "to": CHAT} | body), key)
    return asked


async def send(ledger, caller=OPERATOR, key=None, **body):
    return await ledger.write(messages.send, caller, messages.Send(**{"text": "Hello", "to": CHAT} | body), key)


async def stored(ledger, asked):
    return await ledger.read(approvals.find, asked["questionId"])


async def status(ledger, asked):
    return questions.to_json(await stored(ledger, asked))["status"]


async def watch_for(ledger, watch, seconds):
    for _ in range(seconds):
        ledger.skip(SECOND)
        await watch.look()


async def test_a_dead_askers_question_is_withdrawn_but_not_for_the_services_own_downtime(ledger):
    watch, asked = AskerWatch(ledger, lambda: True), await ask(ledger, leaseSeconds=4)
    await ledger.accept_at(CHAT)
    await watch.look()
    ledger.skip(HOUR)
    await watch_for(ledger, watch, 4)
    await questions.read_and_renew(ledger, OPERATOR, asked["questionId"], 0)
    await watch_for(ledger, watch, 3)
    assert await status(ledger, asked) == "open"
    await watch_for(ledger, watch, 1)
    card = approval_cards.current(await stored(ledger, asked))
    assert (card.facts, card.buttons) == ("withdrawn: the program that asked is gone", ())


async def test_a_question_ends_with_its_time_or_its_task(ledger):
    task = await ledger.started(to=CHAT)
    timed, of_task = await ask(ledger, timeoutSeconds=60), await ask(ledger, to=None, taskId=task.task_id)
    await ledger.accept_at(CHAT)
    ledger.skip(60 * SECOND)
    await ledger.write(questions.settle_due)
    assert [await status(ledger, timed), await status(ledger, of_task)] == ["expired", "open"]
    await ledger.finish(task)
    assert await status(ledger, of_task) == "withdrawn"


async def test_an_answer_stands_against_a_later_withdrawal_and_a_repeated_call(ledger):
    asked = await ask(ledger, key="k")
    await ledger.write(decide, "me", asked["questionId"], "approve")
    withdrawn = await ledger.write(questions.withdraw, OPERATOR, asked["questionId"], questions.Withdraw())
    assert (withdrawn["status"], await ask(ledger, key="k")) == ("approved", withdrawn)


async def test_named_approvers_are_asked_in_their_dms_only_by_the_operator(ledger, reporter):
    await ask(ledger, reporter, approvers=["me"])
    with pytest.raises(Forbidden, match="cannot write to the approvers"):
        await ask(ledger, reporter, to=None, approvers=["me"])
    with pytest.raises(Invalid, match=r"^One of the approvers is not"):
        await ask(ledger, reporter, approvers=["nobody"])
    await ask(ledger, to=None, approvers=["ana", "me"])
    await ledger.beat()
    assert await ledger.due() == [CHAT, "telegram:111", "telegram:222"]
    assert "ana, who is not one of its approvers" in (await ask(ledger, to="telegram:222"))["obstacle"]


async def test_a_token_reaches_no_other_callers_task_question_or_upload(ledger, reporter):
    task, asked = await ledger.started(to="telegram:111"), await ask(ledger)
    upload = await messages.store_upload(ledger, OPERATOR, "a.txt", io.BytesIO(b"a"))
    for attempt in (
        send(ledger, reporter, to=None, taskId=task.task_id),
        send(ledger, reporter, attachments=[upload["uploadId"]]),
        ledger.write(questions.withdraw, reporter, asked["questionId"], questions.Withdraw()),
    ):
        with pytest.raises(NotFound):
            await attempt
    assert len(await ledger.notices()) == 1


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"text": " \n"}, Invalid),
        ({"choices": ["ship", " No"]}, Invalid),
        ({"choices": ["y", "n"]}, Invalid),
        ({"choices": ["a", "a"]}, Invalid),
        ({"choices": []}, Invalid),
        ({"choices": ["a"], "freeText": True}, Invalid),
        ({"detail": "é" * 128 * 1024}, TooLarge),
    ],
)
async def test_a_question_that_makes_no_sense_is_refused(sqlite_ledger, body, error):
    with pytest.raises(error):
        await ask(sqlite_ledger, **body)


async def test_a_choice_may_be_a_single_letter(sqlite_ledger):
    asked = await ask(sqlite_ledger, choices=["x", "y"])
    assert (await sqlite_ledger.write(decide, "me", asked["questionId"], "answer", answer="y")).answer == "y"


async def test_a_backlog_of_messages_keeps_every_word_and_file(ledger):
    data = bytes(range(256)) * (CHUNK_BYTES // 100)
    upload = await messages.store_upload(ledger, OPERATOR, "model.bin", io.BytesIO(data))
    texts = [*(f"line {number}" for number in range(6)), "long " * 1000]
    for text in texts:
        assert (await send(ledger, key=text[:10], text=text))[1]
    assert not (await send(ledger, key="line 0"))[1]
    await send(ledger, text="", attachments=[upload["uploadId"]])
    while message := await ledger.write(outbox.claim, Address.parse(CHAT), composer.compose, 0):
        await ledger.write(outbox.record_sent, message, str(message.id))
    cards = [contents.card_of(each) for each in await ledger.read(outgoing.select, "kind = 'text' ORDER BY id")]
    assert [card.text[:12] for card in cards] == [*(text[:12] for text in texts), "📎 model.bin"]
    files = []
    for message in await ledger.read(outgoing.select, "kind = 'file' ORDER BY id"):
        async with contents.upload_of(ledger, message) as file:
            files.append((file.name, file.rewound().read()))
    assert files == [("message.txt", f"{texts[-1].strip()}\n".encode()), ("model.bin", data)]


async def test_a_caller_can_have_only_so_many_messages_waiting_for_a_chat(ledger, reporter, monkeypatch):
    monkeypatch.setattr(messages, "MAX_WAITING", 2)
    for key in "aba":
        await send(ledger, key=key)
    with pytest.raises(TooLarge, match="2 messages from the operator already wait"):
        await send(ledger)
    await send(ledger, reporter)
    await send(ledger, to="telegram:-100456")
    await ledger.accept_at(CHAT)
    await send(ledger)


async def test_what_a_token_sent_counts_in_its_quota_until_it_is_pruned(ledger, reporter):
    used, unused = [await messages.store_upload(ledger, reporter, name, io.BytesIO(b"x" * 10_000)) for name in "ab"]
    await send(ledger, reporter, attachments=[used["uploadId"]])
    await ledger.accept_at(CHAT)
    asked = await ask(ledger, reporter)
    await ledger.write(decide, "ana", asked["questionId"], "reject")
    before = await ledger.read(quotas.used, reporter.creator)
    ledger.skip(2 * HOUR)
    await sweep.sweep(ledger)
    assert 10_000 < await ledger.read(quotas.used, reporter.creator) < before - 10_000
    with pytest.raises(NotFound):
        await send(ledger, reporter, attachments=[unused["uploadId"]])
    ledger.skip(8 * DAY)
    await sweep.sweep(ledger)
    assert (await ledger.read(quotas.used, reporter.creator), await stored(ledger, asked)) == (0, None)


async def test_an_open_question_moves_with_its_chat(ledger):
    asked, moved = await ask(ledger), Address.parse("telegram:-100999")
    await ledger.write(move_chat.record, Address.parse(CHAT), moved)
    assert (await stored(ledger, asked)).session_key == ledger.rules().people.session_at(moved)


async def test_control_characters_hide_nothing_from_an_approver(sqlite_ledger):
    detail = "rm -r ~ #\rls\r\necho \x1b]; reboot \u202e"
    approval = await stored(sqlite_ledger, await ask(sqlite_ledger, text="Wipe\rList?", detail=detail))
    assert (approval.title, approval.preview) == ("Wipe\\rList?", "rm -r ~ #\\rls\necho \\x1b]; reboot \\u202e")


@pytest.mark.parametrize(
    ("body", "typed", "outcome"),
    [
        ({"freeText": True}, "Decline.", "declined"),
        ({"freeText": True}, "decline the offer", "answered"),
        ({}, "👍🏽", "approved"),
        ({}, "👎🏽", "declined"),
    ],
)
async def test_a_typed_answer_means_what_its_button_does(sqlite_ledger, body, typed, outcome):
    asked = await ask(sqlite_ledger, **body)
    await sqlite_ledger.write(decide, "me", asked["questionId"], "answer", answer=typed)
    assert await status(sqlite_ledger, asked) == outcome


async def test_a_line_sent_to_another_chat_does_not_show_it_the_task(ledger):
    task = await ledger.started("payroll", to="telegram:111")
    await send(ledger, taskId=task.task_id)
    await send(ledger, taskId=task.task_id, to=None)
    assert [(each.address, each.task_id, each.payload.title) for each in await ledger.notices()] == [
        (CHAT, None, ""),
        ("telegram:111", task.task_id, "payroll"),
    ]


@pytest.mark.parametrize(("value", "is_warned"), [("hunter2xyz", False), ("x$(rm -r ~)", True)])
async def test_an_approver_is_warned_if_masking_may_hide_a_command(sqlite_ledger, value, is_warned):
    approval = await stored(sqlite_ledger, await ask(sqlite_ledger, detail=f'DB_PASSWORD="{value}" make'))
    *warning, command = approval.preview.splitlines()
    assert (bool(warning), command) == (is_warned, 'DB_PASSWORD="[secret]" make')


async def test_a_question_that_outlasts_retention_still_takes_a_reply(ledger):
    asked = await ask(ledger, timeoutSeconds=30 * DAY // SECOND)
    await ledger.accept_at(CHAT)
    ledger.skip(8 * DAY)
    await sweep.sweep(ledger)
    assert (await ledger.read(approvals.asked_by_message, Address.parse(CHAT), "1")).approval_id == asked["questionId"]
    await ledger.write(questions.withdraw, OPERATOR, asked["questionId"], questions.Withdraw())
    ledger.skip(8 * DAY)
    await sweep.sweep(ledger)
    assert (await ledger.notices(), await ledger.read(lambda tx: tx.column("SELECT id FROM messages"))) == ([], [])


async def test_a_restore_reopens_no_question_and_no_form(ledger):
    asked = await ask(ledger)
    form = await ledger.write(forms.create, forms.Purpose.JOB, "deploy", "ana", {})
    await ledger.write(restore.settle)
    assert (await stored(ledger, asked)).verdict == "withdrawn: the ledger was restored from a backup"
    with pytest.raises(NotFound):
        await ledger.read(forms.get, form.form_id)


@pytest.mark.parametrize("ref", ["a\0b", "a\udcffb"])
async def test_an_id_that_no_store_can_hold_finds_nothing(ledger, ref):
    assert await ledger.read(approvals.find, ref) is None
    assert await ledger.read(history.page, 1, job=ref) == []
    for change in (tokens.confirm, tokens.remove, webhooks.confirm, webhooks.replace_secret, webhooks.remove):
        with pytest.raises(NotFound):
            await ledger.write(change, ref)
