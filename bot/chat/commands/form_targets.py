"""What a form can be for: a job to start, or a question to answer."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Protocol

from adapters.contract import Reply
from bot.chat.commands.request import Request
from bot.chat.commands.started import started
from bot.operations import answer_checks, job_forms
from bot.operations.access import require_job
from bot.operations.decide import decide
from bot.presentation import approval_cards
from bot.runtimes import jobs
from bot.settings import arguments
from ledger.approvals import Approval
from ledger.errors import Invalid
from ledger.forms.fields import Field
from ledger.forms.records import Form, Purpose
from ledger.questions.answers import AnswerKind
from ledger.tasks.creation import NewTask
from ledger.tasks.records import SERVICE, TITLE_WIDTH, NotifyPolicy
from ledger.transaction import Tx
from taskbell_client.text import one_line

Submission = Callable[[Tx], Awaitable[Reply]]


class Target(Protocol):
    """The job or question that a form is for. Making one checks the person's rights, so each step checks them anew."""

    purpose: Purpose
    name: str
    title: str
    description: str
    fields: tuple[Field, ...]
    submit_label: str

    async def accepted(self, field: Field, text: str) -> str:
        """Check one value. A pattern takes time, so this is never called inside a write."""

    async def prepare(self, values: dict[str, str]) -> Submission:
        """Check all the values, and return the write that acts on them."""


async def target_of(tx: Tx, request: Request, form: Form) -> Target:
    if form.purpose is Purpose.QUESTION:
        return await QuestionTarget.find(tx, request, form.target)
    return JobTarget(request, form.target)


class QuestionTarget:
    purpose = Purpose.QUESTION
    submit_label = "Send"

    def __init__(self, request: Request, question: Approval) -> None:
        self._actor = request.actor
        self._expects = question.expects
        self.name = question.approval_id
        self.title = f"✋ {one_line(question.title, TITLE_WIDTH)}"
        self.description = question.prompt
        self.fields = question.fields

    @classmethod
    async def find(cls, tx: Tx, request: Request, ref: str) -> "QuestionTarget":
        question = await answer_checks.open_question(tx, request.actor.person_id, ref, request.actor.scope)
        if question.kind is not AnswerKind.FORM:
            raise Invalid(f"{question.title} has no form. {question.expects.hint}")
        return cls(request, question)

    async def accepted(self, field: Field, text: str) -> str:
        if text:
            await answer_checks.require_field_fit(self._expects, field, text)
        elif field.required:
            raise Invalid(f"{field.title} needs a value.")
        return text

    async def prepare(self, values: dict[str, str]) -> Submission:
        await answer_checks.require_fit(self._expects, values)

        async def submit(tx: Tx) -> Reply:
            actor = self._actor
            question = await decide(
                tx, actor.person_id, self.name, "answer", answer=values, scope=actor.scope, source=str(actor.place)
            )
            return Reply(approval_cards.decision(question), is_ack=True)

        return submit


class JobTarget:
    purpose = Purpose.JOB
    submit_label = "Start"

    def __init__(self, request: Request, name: str) -> None:
        require_job(request.actor, request.settings, name)
        self._request = request
        self._job = jobs.named(request.settings, name)
        self.name = name
        self.title = f"Start {name}"
        self.description = self._job.description
        self.fields = job_forms.fields_of(self._job)

    async def accepted(self, field: Field, text: str) -> str:
        return (await self.checked_so_far({field.name: text}))[field.name]

    async def checked_so_far(self, given: dict[str, str]) -> dict[str, str]:
        """Check the values that are given, and return them under their parameters' own names."""
        params, variables = self._job.params, set(map(arguments.variable_for, given))
        values = arguments.checked(given, dict.fromkeys(params, ""), self.name)
        names = [name for name in params if arguments.variable_for(name) in variables]
        return await asyncio.to_thread(lambda: {name: params[name].accepted(name, values[name]) for name in names})

    async def prepare(self, values: dict[str, str]) -> Submission:
        actor, settings = self._request.actor, self._request.settings
        job = await jobs.prepare(settings, self.name, values)
        is_followed = not actor.place.is_direct and job.notify is not NotifyPolicy.SILENT
        if is_followed:
            job = replace(job, notify=NotifyPolicy.STATE_CHANGES)

        async def submit(tx: Tx) -> Reply:
            require_job(actor, settings, self.name)  # The settings may have changed meanwhile.
            subject = await jobs.submit(tx, job, NewTask(self.name, actor.as_requester(SERVICE)))
            return replace(await started(tx, "Starting", subject), is_ack=is_followed)

        return submit
