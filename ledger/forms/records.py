"""A form that someone has opened, with what they have filled in so far."""

import json
from dataclasses import dataclass, field, replace
from enum import StrEnum

from ledger.errors import NotFound
from ledger.tasks.records import new_id
from ledger.timing import DAY
from ledger.transaction import Tx

KEPT_FOR = DAY
MAX_FOR_A_PERSON = 50
_ID_PREFIX = "e"


class Purpose(StrEnum):
    JOB = "job"
    QUESTION = "question"
    SEARCH = "search"  # Words to find, when they are too long for the buttons that page through the results.


@dataclass(frozen=True)
class Form:
    """One person's half-filled form.

    Only values are stored. The fields are read from the target each time, so they follow the settings.
    """

    form_id: str
    purpose: Purpose
    target: str  # A job's name, or a question's id.
    person: str
    values: dict[str, str] = field(repr=False)
    outcome: str | None = None  # A sentence that says how it was closed.


async def create(tx: Tx, purpose: Purpose, target: str, person: str, values: dict[str, str]) -> Form:
    await tx.run(
        """DELETE FROM forms WHERE person = :person AND form_id NOT IN (
               SELECT form_id FROM forms WHERE person = :person ORDER BY updated_at DESC LIMIT :others)""",
        others=MAX_FOR_A_PERSON - 1,
        person=person,
    )
    columns = {"purpose": purpose, "target": target, "person": person, "values_json": json.dumps(values)}
    while True:
        if row := await tx.insert_new("forms", form_id=new_id(_ID_PREFIX), updated_at=tx.now, **columns):
            return Form(row["form_id"], purpose, target, person, values)


async def get(tx: Tx, form_id: str) -> Form:
    row = await tx.row(
        "SELECT * FROM forms WHERE form_id = :id AND updated_at > :since", id=form_id, since=tx.now - KEPT_FOR
    )
    if row is None:
        raise NotFound("That has expired. Open it again.")
    values = json.loads(row["values_json"])
    return Form(row["form_id"], Purpose(row["purpose"]), row["target"], row["person"], values, row["outcome"])


async def unfinished(tx: Tx, purpose: Purpose, target: str, person: str) -> Form | None:
    """Return the form that a person has begun for this target, and not closed."""
    form_id = await tx.value(
        """SELECT form_id FROM forms WHERE person = :person AND updated_at > :since AND purpose = :purpose
           AND target = :target AND outcome IS NULL ORDER BY updated_at DESC LIMIT 1""",
        person=person,
        since=tx.now - KEPT_FOR,
        purpose=purpose,
        target=target,
    )
    return await get(tx, form_id) if form_id else None


async def fill(tx: Tx, form: Form, values: dict[str, str]) -> Form:
    await tx.update("forms", {"form_id": form.form_id}, values_json=json.dumps(values), updated_at=tx.now)
    return replace(form, values=values)


async def close(tx: Tx, form: Form, outcome: str) -> None:
    """Forget the values, which may be secret. The outcome is kept, for a second press of the same button."""
    await tx.update("forms", {"form_id": form.form_id}, values_json="{}", outcome=outcome, updated_at=tx.now)


async def forget_old(tx: Tx) -> None:
    await tx.run("DELETE FROM forms WHERE updated_at <= :since", since=tx.now - KEPT_FOR)
