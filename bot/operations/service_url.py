"""Where other programs reach the service, for the URLs that it hands out."""

import socket

from bot.operations import views
from bot.settings.provider import SettingsProvider
from ledger.transaction import Tx

_EVERY_INTERFACE = ("0.0.0.0", "[::]")


async def base_url(tx: Tx, settings: SettingsProvider) -> str:
    """Give `public_url`, or else where the service listens, or would if it ran. It ends in no slash."""
    http = settings.current.http
    if http.public_url:
        return http.public_url.rstrip("/")
    host, port, machine = f"[{http.host}]" if ":" in http.host else http.host, str(http.port), socket.gethostname()
    if (service := await views.running_service(tx)) and service.url:
        (host, _, port), machine = service.url.removeprefix("http://").rpartition(":"), service.host
    return f"http://{machine if host in _EVERY_INTERFACE else host}:{port}"
