"""What the rows and headings of tasks and flows need beyond the records themselves."""

from collections.abc import Iterable
from typing import Any

from fastapi import Request

from bot.operations import retry_offers
from bot.presentation import cards
from ledger.flows.records import Flow
from ledger.tasks.records import Task
from ledger.transaction import Tx


async def row_facts(request: Request, *lists: Iterable[Task | Flow]) -> dict[str, Any]:
    """Give a template `retryable`, the ids that get a Retry button, and `kinds`, which tells a named job as one."""
    state, subjects = request.app.state, [subject for each in lists for subject in each]

    async def kinds(tx: Tx) -> dict[str, str]:
        return {subject.ref: await cards.kind(tx, subject) for subject in subjects}

    retryable = await retry_offers.among(state.ledger, state.settings, subjects)
    return {"retryable": retryable, "kinds": await state.ledger.read(kinds)}
