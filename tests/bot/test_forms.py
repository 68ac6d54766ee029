"""Forms in chat: for a job's parameters, and for a question."""

import asyncio

import pytest

from ledger import approvals
from ledger.delivery.notices import NoticePayload
from ledger.forms import records as forms
from ledger.forms.fields import Field, FieldType
from ledger.maintenance import sweep
from ledger.questions.answers import Expected
from ledger.questions.approvers import Approvers
from ledger.tasks import attempts
from ledger.timing import DAY, HOUR
from tests.support.chat import ANA, CHANNEL, ME, controls, text_of

PARAMS = {"env": {"choices": ["staging", "production"]}, "version": {"pattern": "[0-9.]+"}}


def deploy(params=PARAMS, **more):
    return {"deploy": {"command": "true", "description": "Ship it", "params": params, "allow": ["me", "ana"]} | more}


async def started_with(chat):
    return [attempt.command.arguments for attempt in await chat.ledger.read(attempts.waiting)]


async def stored_values(ledger):
    return await ledger.read(lambda tx: tx.column("SELECT values_json FROM forms"))


async def test_a_job_is_picked_filled_in_corrected_and_started_once(chat):
    chat.configure(jobs=deploy())
    listed = await chat.send("run")
    assert [(entry.title, entry.note) for entry in listed.card.entries] == [("deploy", "Ship it")]
    form = await chat.press(await chat.press(listed, "deploy"), "staging")
    assert form.card.text == "Ship it\n\nenv: staging\n\nEnter version."
    refused = await chat.fill(form, "Enter version", "soon")
    assert "version must match" in refused.card.text
    form = await chat.fill(refused, "Enter version", " `1.4` ")
    outdated, form = form, await chat.press(await chat.press(form, "Change env"), "production")
    assert "env: production\nversion: 1.4" in form.card.text
    assert "has changed" in (await chat.press(outdated, "Start")).card.text
    assert await started_with(chat) == []
    replies = await asyncio.gather(chat.press(form, "Start"), chat.press(form, "Start"))
    assert sorted((reply.is_ack, reply.card.text.split()[0]) for reply in replies) == [
        (False, "That"),
        (True, "Starting"),
    ]
    assert await started_with(chat) == [{"env": "production", "version": "1.4"}]
    assert await stored_values(chat.ledger) == ["{}"]


async def test_a_typed_command_is_asked_only_for_what_it_lacks(chat):
    chat.configure(jobs=deploy())
    form = await chat.send("run deploy Version=`1.4`")
    assert list(controls(form.card)) == ["staging", "production", "Cancel"]
    for typed, refusal in (("env=moon", "must be one of"), ("evn=staging", "Did you mean env?")):
        assert refusal in (await chat.send(f"run deploy {typed}")).card.text
    assert "was not started" in (await chat.press(form, "Cancel")).card.text
    assert "was not started" in (await chat.press(form, "staging")).card.text
    assert await started_with(chat) == []
    await chat.send("run deploy env=`staging` version=2")
    assert await started_with(chat) == [{"env": "staging", "version": "2"}]


async def test_a_list_and_a_form_belong_to_whoever_opened_them(chat):
    chat.configure(jobs=deploy())
    listed = await chat.send("run")
    anas, mine = [await chat.press(listed, "deploy", sender) for sender in (ANA, ME)]
    assert (anas.replaces_pressed, mine.replaces_pressed) == (False, True)
    for label in ("staging", "Cancel"):
        refused = await chat.press(anas, label, ME)
        assert (refused.card.text.startswith("Only ana can fill"), refused.replaces_pressed) == (True, False)
    assert await stored_values(chat.ledger) == ["{}", "{}"]


async def test_a_form_follows_the_settings_as_they_change(chat):
    chat.configure(jobs=deploy())
    form = await chat.send("run deploy version=1", ANA)
    chat.configure(jobs=deploy(PARAMS | {"env": {"choices": ["production", "test"]}}))
    assert "has changed" in (await chat.press(form, "staging", ANA)).card.text
    form = await chat.press(form, "production", ANA)
    chat.configure(jobs=deploy(PARAMS | {"version": {"pattern": "v[0-9]"}}))
    assert "version must match" in (await chat.press(form, "Start", ANA)).card.text
    chat.configure(jobs=deploy(allow=["me"]))
    assert (await chat.press(form, "Start", ANA)).card.text == "You may not run deploy here."
    assert await started_with(chat) == []


async def test_many_jobs_choices_and_parameters_can_all_be_reached(chat):
    choices = [f"{'é' * 90} {number}" for number in range(30)]
    params = {"a" * 64: {"choices": choices}} | {f"p{n}": {"pattern": ".*", "default": "x" * 300} for n in range(40)}
    jobs = {f"{'j' * 38}{number}": {"command": "true", "description": "d" * 200} for number in range(10, 19)}
    chat.configure(jobs=jobs | deploy(params))
    form = await chat.press(await chat.press(await chat.send("run"), "Next"), "deploy")
    form = await chat.press(form, "More")
    assert len(controls(form.card)) == 5 + 2
    form = await chat.send(form.card.menu.choices[-1].command, pressed=True)
    form = await chat.fill(await chat.press(form, "More"), "Change p39", "last")
    await chat.press(form, "Start")
    (values,) = await started_with(chat)
    assert (values["a" * 64], values["p39"]) == (choices[-1], "last")


@pytest.mark.parametrize(
    ("name", "value"), [("password", "tulip"), ("api_token", "zq81hd72kq0s9d7f"), ("url", "pg://u:s3cr3t-pw9@db")]
)
async def test_a_secret_value_is_passed_on_and_never_shown(chat, name, value):
    chat.configure(jobs=deploy({name: {"pattern": ".+"}}))
    form = await chat.fill(await chat.send("run deploy"), f"Enter {name}", value)
    again = await chat.press(form, f"Change {name}")
    assert value not in repr((form, again, await chat.press(form, "Start")))
    assert await started_with(chat) == [{name: value}]


async def test_forms_expire_and_are_few(chat, ledger, monkeypatch):
    monkeypatch.setattr(forms, "MAX_FOR_A_PERSON", 3)
    chat.configure(jobs=deploy())
    for _ in range(5):
        form = await chat.send("run deploy")
        ledger.skip(1)
    assert len(await stored_values(ledger)) == 3
    ledger.skip(DAY)
    assert "expired" in (await chat.press(form, "staging")).card.text
    await sweep.sweep(ledger)
    assert await stored_values(ledger) == []


async def test_a_questions_form_is_resumed_and_gives_typed_values(chat, ledger):
    fields = [
        Field("replicas", type=FieldType.INTEGER),
        Field("canary", type=FieldType.BOOLEAN),
        Field("note", required=False),
        Field("region", choices=("eu", "us"), default="eu"),
    ]
    task = await ledger.started("scale", CHANNEL)
    asked = await ledger.write(
        approvals.ask, task, NoticePayload("scale", text="How?"), Approvers(), HOUR, Expected.form(fields)
    )
    board = await chat.send("")
    assert "Only me" in (await chat.press(board, "Fill in 1", ANA)).card.text
    form = await chat.press(board, "Fill in 1")
    assert "must be a whole number" in (await chat.fill(form, "Enter replicas", "2.5")).card.text
    await chat.fill(form, "Enter replicas", "3")
    form = await chat.press(board, "Fill in 1")
    assert (form.replaces_pressed, "replicas: 3" in text_of(form.card)) == (False, True)
    await chat.press(await chat.press(await chat.press(form, "no"), "Skip"), "Send")
    assert (await ledger.read(approvals.find, asked.approval_id)).answer == {
        "replicas": 3,
        "canary": False,
        "region": "eu",
    }
    assert "already settled" in (await chat.press(board, "Fill in 1")).card.text
