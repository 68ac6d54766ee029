"""Complete ids for the shell. On any problem nothing is offered, since an error would garble the line."""

import asyncio
from contextlib import suppress

from bot.errors import SettingsError
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.errors import LedgerError
from ledger.tasks import listing
from taskbell_client.location import service_in_environment
from taskbell_client.text import one_line

_NEWEST_TASKS = 50


def task_ids() -> list[tuple[str, str]]:
    async def newest(settings: SettingsProvider) -> list[tuple[str, str]]:
        async with settings.open_ledger() as ledger:
            found = await ledger.read(listing.page, listing.Filter(), _NEWEST_TASKS)
        # The zsh and fish scripts evaluate what they are given, and anyone with a token can write a title.
        return [(task.task_id, f"{task.status} {_plain(task.title)}") for task in found if _is_plain(task.task_id)]

    with suppress(SettingsError, LedgerError, OSError):
        settings = SettingsProvider(StateFolder.from_environment())
        if not service_in_environment() and (settings.current.database or settings.folder.database.exists()):
            return asyncio.run(newest(settings))
    return []


def people() -> list[str]:
    with suppress(SettingsError, OSError):
        return list(SettingsProvider(StateFolder.from_environment()).current.people)
    return []


def _is_plain(text: str) -> bool:
    return all(character.isalnum() or character in "-_." for character in text)


def _plain(text: str) -> str:
    return one_line("".join(character if _is_plain(character) else " " for character in text), 50)
