"""All the bot accounts, kept in step with the settings while the service runs."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial

from adapters.contract import Adapter
from bot.chat.dispatcher import Dispatcher
from bot.loops import keep_running, stop
from bot.service.account import Account
from bot.settings import platforms
from bot.settings.platform_tables import AccountKey
from bot.settings.provider import SettingsProvider
from ledger import nodes
from ledger.addresses import CONSOLE
from ledger.database import Ledger
from ledger.nodes import AccountHealth, AccountState

logger = logging.getLogger(__name__)

CONSOLE_KEY = (CONSOLE.channel, CONSOLE.account)
_STUCK_AFTER_SECONDS = 30


class Accounts:
    def __init__(
        self,
        settings: SettingsProvider,
        ledger: Ledger,
        dispatcher: Dispatcher,
        changed: Callable[[], None],
        console: Adapter | None,
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._new_account = partial(Account, dispatcher=dispatcher, ledger=ledger, changed=changed)
        self._changed = changed
        self._tables: Mapping[AccountKey, object] = {}
        self._tokenless: set[AccountKey] = set()
        self._handed_over: set[AccountKey] = set()
        self._connections: dict[AccountKey, asyncio.Task[None]] = {}
        # Never replaced, since the sender and the heartbeat keep a reference to it.
        self.accounts: dict[AccountKey, Account] = (
            {CONSOLE_KEY: self._new_account(*CONSOLE_KEY, console)} if console else {}
        )

    async def apply_settings(self) -> bool:
        """Drop the accounts that have gone or changed, and add the new ones, unconnected. True if any did."""
        current = self._settings.current
        tables = current.accounts
        if tables == self._tables:
            return False
        outdated = {key for key in {*tables, *self._tables} if tables.get(key) != self._tables.get(key)}
        # In a thread, because importing an SDK takes long enough to miss a platform's deadline.
        adapters, missing = await asyncio.to_thread(platforms.adapters_for, current), platforms.missing_tokens(current)
        stopping = [self._connections.pop(key) for key in outdated & self._connections.keys()]
        for key in outdated:
            if key not in tables:
                del self.accounts[key]
                continue
            self.accounts[key] = self._new_account(*key, adapters[key])
            if key in missing:
                self.accounts[key].health = AccountHealth(*key, AccountState.BROKEN, missing[key])
                logger.warning("%s", self.accounts[key].health)
        self._tables, self._tokenless = tables, set(missing)
        await asyncio.gather(*map(stop, stopping))
        self._changed()
        return True

    @property
    def wanted(self) -> list[str]:
        """The names of the account locks that this node should take or keep."""
        return [lock for lock, key in self._locks.items() if key not in self._handed_over]

    async def hand_over_stuck(self) -> None:
        """Offer failing accounts to a standby node until the next call: the fault may be this node's own."""
        stuck = {key for key in self._connections if self.accounts[key].has_failed_for(_STUCK_AFTER_SECONDS)}
        self._handed_over = stuck and stuck & await self._ledger.read(nodes.accounts_elsewhere, AccountState.STANDBY)

    @property
    def _locks(self) -> dict[str, AccountKey]:
        """The name of a lock for each account that has its tokens here."""
        return {"@".join(key): key for key in self.accounts if key not in self._tokenless}

    async def connect(self, held: Collection[str]) -> None:
        """Connect the accounts that this node holds, and leave the rest to the nodes that do."""
        lost = {}
        for lock, key in self._locks.items():
            account = self.accounts[key]
            if lock in held and key not in self._connections:
                account.stand_by(False)
                self._connections[key] = asyncio.create_task(keep_running(f"The {key[0]} account", account.run))
            elif lock not in held:
                account.stand_by(True)
                if key in self._connections:
                    lost[account] = self._connections.pop(key)
        await asyncio.gather(*map(stop, lost.values()))
        for account in lost:
            account.stand_by(True)  # It may have reported another state while it stopped.

    async def disconnect(self) -> None:
        await asyncio.gather(*map(stop, self._connections.values()))
