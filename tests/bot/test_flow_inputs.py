"""A flow's `input` step, answered in chat."""

import pytest

from bot.operations import answer_checks, bounded
from ledger import approvals
from ledger.errors import Invalid
from ledger.questions.answers import Expected
from tests.support.chat import ANA, CHANNEL, controls, text_of
from tests.support.step_runner import StepRunner


async def asking(simulator, schema, more=""):
    runner = StepRunner(simulator)
    await runner.run(
        f"""steps:
          - {{id: form, input: {{prompt: Which, responseSchema: {schema}{more}}}}}
          - {{id: show, run: printf %s $form.response}}""",
        to=CHANNEL,
    )
    return runner, (await runner.questions())[0].approval_id


async def test_a_value_that_breaks_a_rule_is_refused_as_it_is_entered(chat, simulator):
    tag, to = r"{type: string, title: Tag, pattern: '^v\d+$'}", "{type: array, items: {enum: [eu, us]}}"
    fields = f"{{properties: {{tag: {tag}, to: {to}}}, required: [tag, to]}}"
    runner, question = await asking(simulator, fields, ", defaults: {to: [eu]}")
    form = await chat.send(f"form {question}", ANA)
    assert r"Tag must match the pattern ^v\d+$" in (await chat.fill(form, "Enter Tag", "1", ANA)).card.text
    form = await chat.fill(form, "Enter Tag", "v1", ANA)
    assert "Put commas between the items. Any of: eu, us." in (await chat.press(form, "Change to", ANA)).card.text
    await chat.press(await chat.fill(form, "Change to", "us, eu", ANA), "Send", ANA)
    assert (await runner.finish()).summary == '{"tag":"v1","to":["us","eu"]}'


async def test_a_typed_secret_is_checked_masked_and_taken_out_of_the_chat(chat, simulator):
    _, question = await asking(simulator, "{type: string, format: password, minLength: 8}")
    wrong, right = [await chat.send(f"answer {question} {typed}", ANA) for typed in ("horse", "correct-horse")]
    assert (wrong.card.text, wrong.removes_input) == ("value must have 8 or more characters.", True)
    assert ("answered by ana: value=[secret]" in text_of(right.card), right.removes_input) == (True, True)


async def test_a_flag_is_two_buttons_also_on_the_board(chat, simulator):
    runner, question = await asking(simulator, "{type: boolean}")
    assert list(controls((await chat.send(f"answer {question}", ANA)).card)) == ["yes", "no", "Decline"]
    await chat.press(await chat.send("", ANA), "no 1", ANA)
    assert (await runner.finish()).summary == "false"


async def test_no_command_takes_an_answer_unchecked(chat, simulator):
    _, question = await asking(simulator, "{type: string, pattern: ^v}")
    for command in (f"answer {question}/0 x", f"on-board r answer {question} x", f"approve {question} x"):
        await chat.send(command, ANA)
    assert (await chat.ledger.read(approvals.find, question)).decision is None


async def test_an_answer_that_takes_too_long_to_check_is_refused(monkeypatch):
    async def give_up(*_):
        raise bounded.TooCostly

    monkeypatch.setattr(bounded, "call", give_up)
    with pytest.raises(Invalid, match="slow `pattern`"):
        await answer_checks.require_fit(Expected.text({"pattern": r"^(\w+ ?)+$"}), "a b")


async def test_a_field_that_the_form_does_not_ask_for_is_refused_at_the_start(simulator):
    with pytest.raises(Invalid, match=r"does not ask for regoin\. Did you mean region\?"):
        await simulator.flow("""steps:
          - {id: form, input: {prompt: Which, responseSchema: {properties: {region: {type: string}}}}}
          - {id: show, run: x, when: $form.response.regoin == eu}""")
