"""An agent's answer, ready for the template `formatted.html`."""

import asyncio
from collections.abc import Iterable

from adapters.prose import Prose
from bot.presentation import markdown
from ledger.database import Ledger
from ledger.tasks.records import Task


async def formatted(ledger: Ledger, result: str, tasks: Iterable[Task]) -> Prose:
    """Parse a result if one of these tasks is an agent's that wrote it. One too long to parse whole stays plain."""
    is_answer = any(task.is_agents_work and task.terminal_summary == result for task in tasks)
    if not is_answer or len(result) > markdown.MAX_LENGTH:
        return ()
    return await asyncio.to_thread(markdown.parse, result, ledger.rules().scrub)
