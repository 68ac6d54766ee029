"""Call `[monitoring] ping_url` while the service is healthy, so that something else can watch it."""

import asyncio
import logging
import time
from collections.abc import Mapping

from adapters.tls import tls_context, why_unreachable
from bot.service.account import Account
from bot.settings.platform_tables import AccountKey
from bot.settings.provider import SettingsProvider
from bot.web.readiness import Readiness
from ledger.database import Ledger
from ledger.nodes import AccountState
from ledger.timing import SECOND

logger = logging.getLogger(__name__)

_CALL_SECONDS = 10
_HEALTHY = (AccountState.CONNECTED, AccountState.STANDBY)


class Monitor:
    def __init__(self, settings: SettingsProvider, ledger: Ledger, accounts: Mapping[AccountKey, Account]) -> None:
        self._settings = settings
        self._readiness = Readiness(ledger)
        self._accounts = accounts
        self._called_at: float | None = None
        self._problem: str | None = None

    async def ping_if_due(self) -> None:
        monitoring = self._settings.current.monitoring
        is_due = self._called_at is None or time.monotonic() - self._called_at >= monitoring.ping_every / SECOND
        if not (monitoring.ping_url and is_due and await self._is_healthy()):
            return
        self._called_at = time.monotonic()
        problem = await _call(monitoring.ping_url)
        if problem and problem != self._problem:
            logger.warning("The ping_url under [monitoring] %s.", problem)
        self._problem = problem

    async def _is_healthy(self) -> bool:
        """Whether every account works or is another node's, and the ledger can be written."""
        return all(each.health.state in _HEALTHY for each in self._accounts.values()) and await self._readiness.check()


async def _call(url: str) -> str | None:
    """Return what went wrong, without the URL, which is a secret."""
    import httpx

    try:
        async with (
            asyncio.timeout(_CALL_SECONDS),
            httpx.AsyncClient(verify=tls_context(), timeout=None, follow_redirects=True) as client,
            client.stream("GET", url) as answer,
        ):
            return None if answer.is_success else f"answered HTTP {answer.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        return f"cannot be reached ({why_unreachable(error)})"
