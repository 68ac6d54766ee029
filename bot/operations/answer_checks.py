"""Hold a person's answer to its question's JSON Schema. A pattern can take long, so never call these inside a write."""

from typing import Any

from bot.operations import bounded, schemas
from ledger import approvals
from ledger.approvals import Approval
from ledger.errors import Invalid
from ledger.flows import actions
from ledger.forms.fields import Field
from ledger.questions.answers import Expected, Given
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.transaction import Tx
from taskbell_client.text import one_line


async def open_question(tx: Tx, person_id: str, ref: str, scope: Scope = EVERYTHING) -> Approval:
    """Find a question that this person can answer now."""
    question = await actions.find_approval(tx, ref, person_id, scope)
    await approvals.require_open_to(tx, question, person_id)
    return question


async def require_fit(expects: Expected, given: Given) -> None:
    """Raise `Invalid` unless this declines the question, or is an answer that fits."""
    if expects.schema is not None:
        option, value = expects.read("answer", None, given)
        if option.kind == "answer":
            await _check(expects, value, None)


async def require_field_fit(expects: Expected, field: Field, text: str) -> None:
    """Check one value of a form, by the rules that need no other."""
    value = field.parse(text)
    if expects.schema is not None and not field.options:
        await _check(expects, {field.name: value}, field.name)


async def _check(expects: Expected, value: Any, only: str | None) -> None:
    titles = {field.name: field.title for field in expects.fields}
    try:
        problem = await bounded.call(schemas.problem_with_answer, value, expects.schema, titles, only)
    except bounded.TooCostly:
        problem = f"That was refused: checking it took over {bounded.SECONDS}s, as a slow `pattern` in the schema can."
    except ValueError as error:
        problem = f"That cannot be checked: {error}."
    if problem:
        raise Invalid(one_line(problem, 300))
