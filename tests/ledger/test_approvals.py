import json

import pytest

from bot.presentation import approval_cards
from ledger import approvals
from ledger.approvals import Approvers
from ledger.delivery import question_copies
from ledger.delivery.notices import NoticePayload
from ledger.errors import Conflict, Forbidden, Invalid
from ledger.flows import actions, engine, lookup
from ledger.flows.plan import Plan
from ledger.forms.fields import Field, FieldType
from ledger.questions.answers import Expected
from ledger.tasks import attempts, timeline
from ledger.tasks import records as tasks
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, MINUTE
from tests.ledger.test_flows import at_the_gate, decide, on_fresh
from tests.support.ledgers import ME, person

CHAT = "slack:channel:C1"
WITHIN_AN_HOUR = "{prompt: 'Ship it?', timeout: 1h}"
NEVER_SHOWN = "Step gate was not answered: the question could not be shown in any chat."


async def test_the_time_counts_from_when_the_question_was_first_shown(ledger, simulator):
    flow = await at_the_gate(simulator, WITHIN_AN_HOUR)
    ledger.skip(3 * HOUR)
    assert (await simulator.fresh(flow)).status == "waiting"
    await ledger.accept_at(CHAT)
    assert (await simulator.fresh(flow)).wait["until"] == ledger.clock() + HOUR
    ledger.skip(HOUR - 1)
    await ledger.write(question_copies.mark_shown, flow.wait["approvalId"])
    assert (await simulator.fresh(flow)).status == "waiting"
    ledger.skip(1)
    assert (await simulator.fresh(flow)).error == "Step gate was not answered in time."


async def test_a_question_that_is_still_being_delivered_can_be_answered(ledger, simulator):
    flow = await at_the_gate(simulator, WITHIN_AN_HOUR)
    ledger.skip(3 * HOUR)
    assert (await decide(ledger, flow.flow_id, "ana", "approve")).is_approved


async def test_a_question_that_never_gets_through_ends_and_says_so(ledger, simulator):
    flow = await at_the_gate(simulator, WITHIN_AN_HOUR)
    ledger.skip(DAY + HOUR - 1)
    assert (await simulator.fresh(flow)).status == "waiting"
    ledger.skip(1)
    assert (await simulator.fresh(flow)).error == NEVER_SHOWN
    assert [notice.payload.text for notice in await ledger.notices()] == [NEVER_SHOWN]


async def test_a_question_with_nowhere_to_go_waits_only_its_own_time(ledger, simulator):
    flow = await at_the_gate(simulator, WITHIN_AN_HOUR)
    await ledger.refuse_at(CHAT)
    await ledger.beat(accounts=[])
    ledger.skip(HOUR)
    assert (await simulator.fresh(flow)).error == NEVER_SHOWN


@pytest.mark.parametrize(("later", "status"), [(MINUTE, "running"), (HOUR, "waiting")])
async def test_a_retry_asks_again_once_the_approval_has_lapsed(ledger, simulator, later, status):
    flow = await at_the_gate(simulator, WITHIN_AN_HOUR)
    await ledger.accept_at(CHAT)
    await decide(ledger, flow.flow_id, "me", "approve")
    await simulator.run_next(Status.FAILED)
    await simulator.tick()
    ledger.skip(later)
    assert (await on_fresh(ledger, engine.retry, flow)).status == status
    if status == "waiting":
        assert await ledger.read(attempts.ready) == []
        assert (await decide(ledger, flow.flow_id, "me", "approve")).preview == "v1.4"
    assert await simulator.run_next() == "ship"


async def test_asking_again_runs_no_finished_step_again(ledger, simulator):
    flow = await simulator.flow(
        "steps: [{id: gate, run: x, approval: {timeout: 1h}}, {id: a, run: x}, {id: b, run: x}]"
    )
    await simulator.run_next(printed=b"plan")
    await simulator.tick()
    await decide(ledger, flow.flow_id, "me", "approve")
    assert [await simulator.run_next(), await simulator.run_next(Status.FAILED)] == ["a", "b"]
    await simulator.tick()
    ledger.skip(HOUR)
    await on_fresh(ledger, engine.retry, flow)
    await decide(ledger, flow.flow_id, "me", "approve")
    assert await simulator.run_next() == "b"
    assert (await ledger.read(lookup.task_counts, await simulator.fresh(flow))).total == 4


async def test_the_settled_card_and_the_guarded_steps_timeline_keep_the_decision(ledger, simulator):
    flow = await at_the_gate(simulator, WITHIN_AN_HOUR)
    question = await ledger.read(approvals.find, flow.flow_id)
    card = approval_cards.settled(await ledger.write(actions.decide, question, "ana", "approve", on_behalf=True))
    verdict = "approved at the terminal, on behalf of ana"
    assert (card.text, card.output, card.facts, card.buttons) == ("Ship it?", "v1.4", verdict, ())
    events = await ledger.read(timeline.of, (await simulator.claim()).task_id)
    assert [event.detail for event in events if event.kind == "answered"] == [f"flow › gate: {verdict}\nShip it?"]


async def test_an_approver_keeps_the_right_through_a_change_of_name(ledger, simulator):
    await ledger.set_people(ME, person("ana_k", "telegram:222"))
    flow = await at_the_gate(simulator, "{approvers: [ana_k]}", requester="me")
    await ledger.set_people(ME, person("anna", "telegram:222"), person("ana_k", "telegram:333"))
    people = ledger.rules().people
    with pytest.raises(Forbidden, match="Only anna can decide"):
        await decide(ledger, flow.flow_id, people.require("ana_k").id, "approve")
    assert (await decide(ledger, flow.flow_id, people.require("anna").id, "approve")).verdict == "approved by anna"


async def test_a_tasks_timeline_keeps_its_question_and_the_answer(ledger):
    task = await ledger.started()
    asked = await ledger.write(approvals.ask, task, NoticePayload("Edit", text="a.txt", output="+x"), Approvers(), HOUR)
    await decide(ledger, asked.approval_id, "me", "reject")
    told = {event.kind: event.detail for event in await ledger.read(timeline.of, task.task_id)}
    assert (told["asked"], told["answered"]) == ("Edit\na.txt\n+x", "Edit: rejected by me")


async def test_secrets_are_in_no_title_question_or_preview(ledger, simulator, monkeypatch):
    monkeypatch.setenv("INNOCENT", "from-the-service")
    flow = await simulator.flow("""
name: Load correct-horse
args: {db_password: correct-horse, pin_password: cat, plain: battery-staple}
steps:
  - {id: a, run: x, env: {API_TOKEN: "${plain}", OTHER_TOKEN: "${INNOCENT}"}}
  - {id: gate, approval: "Use ${db_password}, ${pin_password} and ${plain}?", stdin: $a.stdout}
  - {id: b, run: x}
""")
    await simulator.run_next(printed=b"correct-horse battery-staple from-the-service 12 rows")
    await simulator.tick()
    (question,) = await ledger.notices()
    assert (question.payload.title, question.payload.text, question.payload.output) == (
        "Load [secret] › gate",
        "Use [secret], [secret] and [secret]?",
        "[secret] [secret] [secret] 12 rows",
    )
    await decide(ledger, flow.flow_id, "me", "approve")
    assert (await simulator.claim()).launch.secrets == ["battery-staple", "correct-horse"]
    assert {task.title for task in await ledger.read(tasks.select, "TRUE")} == {
        "Load [secret] › a",
        "Load [secret] › b",
    }


async def test_a_plan_stored_without_templates_keeps_its_env_and_hides_its_secrets(ledger, simulator):
    flow = await simulator.flow("steps: [{id: a, wait: go}, {id: b, run: x}]")
    stored = json.loads(flow.plan_json)
    for holder in (stored, stored["steps"][1]["launch"]):
        del holder["env_templates"], holder["secrets"]
    stored["env"] = {"AS_TYPED": "${HOME}", "API_TOKEN": "correct-horse"}
    assert Plan.from_json(json.dumps(stored)).secrets == ["correct-horse"]
    await ledger.write(lambda tx: tx.update("flow_runs", flow.link, plan_json=json.dumps(stored)))
    await on_fresh(ledger, actions.signal, flow, "go")
    launch = (await simulator.claim()).launch
    assert (launch.env, launch.env_templates) == (stored["env"], [])


async def asked(ledger, expects=None, approvers=None):
    task = await ledger.started()
    return await ledger.write(
        approvals.ask, task, NoticePayload("Which?"), approvers or Approvers(), HOUR, expects or Expected()
    )


async def answer(ledger, question, name, kind="answer", **details):
    async def on_the_present_row(tx):
        return await approvals.decide(tx, await approvals.find(tx, question.approval_id), name, kind, **details)

    return await ledger.write(on_the_present_row)


CHOICE = Expected.choice(["staging", "prod"])
FORM = Expected.form([Field("size", type=FieldType.INTEGER), Field("pin", secret=True, default="12 34")])


@pytest.mark.parametrize(
    ("expects", "wrong", "typed", "value", "verdict"),
    [
        (Expected(), "yes, but wait", "Yes.", None, "approved by me"),
        (CHOICE, "yes", "Prod", "prod", "answered by me: prod"),
        (CHOICE, "dev", "no", None, "declined by me"),
        (Expected.text(), " ", "no", "no", "answered by me: no"),
        (FORM, "size=ten", "size=3", {"size": 3, "pin": "12 34"}, "answered by me: size=3, pin=[secret]"),
    ],
)
async def test_what_is_no_answer_leaves_the_question_open(sqlite_ledger, expects, wrong, typed, value, verdict):
    question = await asked(sqlite_ledger, expects)
    with pytest.raises(Invalid):
        await answer(sqlite_ledger, question, "me", answer=wrong)
    settled = await answer(sqlite_ledger, question, "me", answer=typed)
    assert (settled.answer, settled.verdict) == (value, verdict)


@pytest.mark.parametrize("expects", [CHOICE, Expected.text(), FORM])
@pytest.mark.parametrize("kind", ["approve", "answer"])
async def test_a_question_that_wants_a_value_takes_no_bare_yes(sqlite_ledger, expects, kind):
    with pytest.raises(Invalid, match="Answer with"):
        await answer(sqlite_ledger, await asked(sqlite_ledger, expects), "me", kind)


async def test_two_approvals_come_from_two_listed_people_each_for_themselves(ledger):
    question = await asked(ledger, approvers=Approvers(["me", "ana", "telegram:999"], count=2))
    first = await answer(ledger, question, "me", "approve")
    assert (first.decision, first.verdict) == (None, "approved by me, 1 of 2")
    with pytest.raises(Conflict, match="already approved"):
        await answer(ledger, question, "me", "approve")
    with pytest.raises(Forbidden, match="for themselves"):
        await answer(ledger, question, "ana", "approve", on_behalf=True)
    with pytest.raises(Forbidden, match="Only me or ana"):
        await answer(ledger, question, "telegram:999", "approve")
    settled = await answer(ledger, question, "ana", "approve")
    assert (settled.is_approved, settled.verdict) == (True, "approved by me and ana")


async def test_one_of_several_open_questions_is_answered_by_its_own_id(ledger):
    task = await ledger.started()
    one, two = [await ledger.write(approvals.ask, task, NoticePayload(title), Approvers(), HOUR) for title in "AB"]
    with pytest.raises(Conflict, match="2 questions are open"):
        await decide(ledger, task.task_id, "me", "approve")
    await decide(ledger, two.approval_id, "me", "approve")
    assert await ledger.read(approvals.open_in, task.link) == [one]
