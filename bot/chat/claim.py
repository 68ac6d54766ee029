"""The one-time code with which the first person makes themselves the owner."""

import asyncio
import logging
import secrets
from collections.abc import Sequence

from adapters.contract import Inbound
from bot.settings import editing, names
from bot.settings.provider import SettingsProvider
from ledger.database import Ledger
from ledger.delivery.inbound import accept
from ledger.directory import UNCLAIMED
from ledger.maintenance import people_sync
from ledger.transaction import Tx

logger = logging.getLogger(__name__)


class Claim:
    def __init__(self, settings: SettingsProvider, ledger: Ledger) -> None:
        self._settings = settings
        self._ledger = ledger
        self._one_at_a_time = asyncio.Lock()
        self.code = self._new_code() if self.is_open else None

    @property
    def is_open(self) -> bool:
        return self._settings.rules.people.owner == UNCLAIMED

    async def redeem(self, inbound: Inbound, words: Sequence[str]) -> bool:
        typed = "".join(filter(str.isalnum, "".join(words))).upper()
        async with self._one_at_a_time:
            if not (self.code and self.is_open and secrets.compare_digest(typed.encode(), self.code.encode())):
                return False
            await self._ledger.write(people_sync.sync)  # So that a new owner inherits nothing from an earlier one.
            name = names.from_display_name(inbound.sender_name)
            editing.add_id(self._settings.folder.settings, name, inbound.sender)
            self.code = None
            self._settings.reload()
            await self._ledger.write(_welcome, inbound)
        logger.info("%s is now the owner, as [people.%s] in %s.", inbound.sender, name, self._settings.folder.settings)
        return True

    @staticmethod
    def _new_code() -> str:
        return "".join(secrets.choice("ABCDEFGHJKMNPQRSTUVWXYZ23456789") for _ in range(10))


async def _welcome(tx: Tx, inbound: Inbound) -> None:
    await people_sync.sync(tx)
    await accept(tx, inbound.place, inbound.id)
