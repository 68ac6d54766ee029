"""Fill in a form, a press at a time. The ledger keeps its values, and only who opened it can change them."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from adapters.contract import Reply
from bot.chat.commands.form_targets import QuestionTarget, Submission, Target, target_of
from bot.chat.commands.request import Operation, Request, removing_input, say
from bot.operations.job_forms import cleaned, holds_a_secret
from bot.presentation.form_cards import FormCard, key_of
from ledger.addresses import CONSOLE
from ledger.database import Ledger
from ledger.errors import Forbidden, Invalid, NotFound
from ledger.forms import records as forms
from ledger.forms.fields import Field
from ledger.forms.records import Form, Purpose
from ledger.transaction import Tx
from taskbell_client.text import one_line

_CHANGED = "This form has changed since that button was shown. Look again."


async def begin(
    tx: Tx, request: Request, target: Target, values: dict[str, str], *, replaces_pressed: bool = False
) -> Reply:
    form = await forms.create(tx, target.purpose, target.name, request.actor.person_id, values)
    return Reply((await _card(tx, request, form, target)).next_step(), replaces_pressed)


async def open_for_question(tx: Tx, request: Request) -> Reply:
    """Open a question's form, with what this person had filled in before. The question's own card stays."""
    target = await QuestionTarget.find(tx, request, request.typed_id)
    if form := await forms.unfinished(tx, target.purpose, target.name, request.actor.person_id):
        return Reply((await _card(tx, request, form, target)).next_step())
    return await begin(tx, request, target, {})


async def step(ledger: Ledger, request: Request) -> Operation:
    """Take `ID STEP [FIELD [VALUE]]`. Values are checked here, and stored by the operation that is returned."""
    form_id, name, key, rest = [*request.exact.split(maxsplit=3), "", "", "", ""][:4]
    form = await ledger.read(_own_form, request, form_id.lower())
    if form.outcome or name == "discard":
        return partial(_discard, request=request, form=form)
    target = await ledger.read(target_of, request, form)
    press = _Press(request, form, target)
    field = next((each for each in target.fields if key_of(each.name) == key), None)
    if name == "submit":
        return await press.submit(await ledger.read(_card, request, form, target), key)
    if field is None:
        return press.show(start=_number(key)) if name in ("", "show") else press.show(_CHANGED)
    if name == "pick":
        choice = next((each for each in field.options if key_of(each) == rest), None)
        return press.show(_CHANGED, field) if choice is None else await press.enter(field, choice)
    if name == "type" and (rest or request.value is not None):
        text = cleaned(request.value or rest)
        entering = await press.enter(field, text)
        return removing_input(entering) if field.secret or holds_a_secret({field.name: text}) else entering
    if name == "skip" and not field.required:
        return press.store(field, "")
    return press.show(field=field, start=_number(rest), prompts=name == "type")


class _Press:
    """The operations that a press can lead to. Each reads the form again, since another press may have come first."""

    def __init__(self, request: Request, form: Form, target: Target) -> None:
        self._request = request
        self._form = form
        self._target = target

    def show(
        self, problem: str = "", field: Field | None = None, start: int = 0, *, prompts: bool = False
    ) -> Operation:
        async def show(tx: Tx, form: Form) -> Reply:
            card = await _card(tx, self._request, form, self._target)
            if field is None:
                return Reply(card.next_step(problem, start))
            return Reply(card.for_field(field, problem, start), prompt=card.prompt(field) if prompts else None)

        return self._while_open(show)

    async def enter(self, field: Field, text: str) -> Operation:
        try:
            return self.store(field, await self._target.accepted(field, text))
        except Invalid as error:
            return self.show(str(error), field)

    def store(self, field: Field, value: str) -> Operation:
        async def store(tx: Tx, form: Form) -> Reply:
            form = await forms.fill(tx, form, form.values | {field.name: value})
            return Reply((await _card(tx, self._request, form, self._target)).next_step())

        return self._while_open(store)

    async def submit(self, shown: FormCard, seal: str) -> Operation:
        if shown.unfilled or seal != shown.seal:
            return self.show(_CHANGED)
        names = {field.name for field in self._target.fields}
        try:
            act: Submission = await self._target.prepare({k: v for k, v in self._form.values.items() if k in names})
        except Invalid as error:
            return self.show(str(error))

        async def submit(tx: Tx, form: Form) -> Reply:
            if form.values != self._form.values:
                return Reply((await _card(tx, self._request, form, self._target)).next_step(_CHANGED))
            reply = await act(tx)
            await forms.close(tx, form, f"That was done already. {reply.card.text or reply.card.facts}")
            return reply

        return self._while_open(submit)

    def _while_open(self, operation: Callable[[Tx, Form], Awaitable[Reply]]) -> Operation:
        async def run(tx: Tx) -> Reply:
            form = await forms.get(tx, self._form.form_id)
            if form.outcome:
                return say(form.outcome)
            return replace(await operation(tx, form), replaces_pressed=self._request.pressed)

        return run


async def _discard(tx: Tx, request: Request, form: Form) -> Reply:
    if outcome := (await forms.get(tx, form.form_id)).outcome:
        return say(outcome)
    outcome = f"Cancelled. {f'{form.target} was not started' if form.purpose is Purpose.JOB else 'Nothing was sent'}."
    await forms.close(tx, form, outcome)
    return say(outcome, replaces_pressed=request.pressed)


async def _own_form(tx: Tx, request: Request, form_id: str) -> Form:
    form = await forms.get(tx, tx.scrub(form_id))
    if form.purpose is Purpose.SEARCH:
        raise NotFound("There is no such form.")
    if form.person != request.actor.person_id:
        own = " /tasks run opens one for you." if form.purpose is Purpose.JOB else ""
        raise Forbidden(f"Only {one_line(tx.people.name_of(form.person), 64)} can fill in this form.{own}")
    return form


async def _card(tx: Tx, request: Request, form: Form, target: Target) -> FormCard:
    whose = "" if request.actor.place.is_direct else f"For {one_line(tx.people.name_of(form.person), 64)} to fill in"
    footer = "To enter a value, type it after its command." if request.actor.place == CONSOLE else whose
    return FormCard(form, target.title, target.description, target.fields, target.submit_label, footer, tx.scrub)


def _number(word: str) -> int:
    return int(word) if word.isdecimal() and len(word) < 7 else 0
