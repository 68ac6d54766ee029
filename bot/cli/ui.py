"""`taskbell ui`."""

import socket
from typing import Annotated
from urllib.parse import urlsplit

import typer

from bot.cli import common
from bot.errors import CommandError
from bot.operations import views
from bot.web.ui.links import SIGN_IN
from ledger.nodes import NodeStatus
from ledger.people import sign_ins
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.text import plural

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


def ui(
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where your browser reaches the service, if elsewhere.")
    ] = None,
    sign_out_all: Annotated[bool, typer.Option("--sign-out-all", help="End every browser's sign-in instead.")] = False,
    as_json: common.AsJson = False,
) -> None:
    """Print a one-time link that signs in to the Control UI."""
    settings = common.settings()
    if sign_out_all:
        ended = common.with_ledger(lambda ledger: ledger.write(sign_ins.sign_out_all), settings)
        if as_json:
            common.print_json({"signedOut": ended})
        else:
            print(f"Signed out {plural(ended, 'browser')}.")
        return
    given = url and common.parsed(_site, url, "--url")

    async def make_link(tx: Tx) -> tuple[str, int]:
        service = await views.running_service(tx)
        if service is None:
            raise CommandError(
                "No service is running on this ledger, so there is no page. Start one with: taskbell serve"
            )
        site = given or settings.current.http.public_url or _site_of(service)
        return f"{site}{SIGN_IN}?code={await sign_ins.new_link(tx)}", tx.now + sign_ins.LINK_LASTS

    link, expires_at = common.with_ledger(lambda ledger: ledger.write(make_link), settings)
    if as_json:
        common.print_json({"url": link, "expiresAt": expires_at})
    else:
        print(link, flush=True)
        common.warn(f"This link signs in one browser, as the owner, within {spell_duration(sign_ins.LINK_LASTS)}.")


def _site(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/") or parts.query:
        raise ValueError("Give a scheme and a host with no path, such as https://taskbell.example.com.")
    return f"{parts.scheme}://{parts.netloc}"


def _site_of(service: NodeStatus) -> str:
    if service.host != socket.gethostname():
        raise CommandError(f"The service runs on {service.host}. Say where your browser reaches it, with --url.")
    if not service.url:
        raise CommandError("The service's port cannot be found. Give the address from its log, with --url.")
    host, _, port = service.url.removeprefix("http://").rpartition(":")
    return f"http://{_LOOPBACK_FOR.get(host, host)}:{port}"
