"""`taskbell webhooks`: follow the runs of GitHub Actions and GitLab CI."""

from typing import Annotated

import typer

from bot.cli import common
from bot.cli.common import AsJson, local_time, print_json, warn, with_ledger
from bot.operations import views
from bot.operations.service_url import base_url
from bot.settings.provider import SettingsProvider
from ledger.database import Ledger
from ledger.inlets import ci_runs, webhooks
from ledger.inlets.webhooks import Format, Webhook
from ledger.transaction import Tx

app = typer.Typer(help="Follow the runs of GitHub Actions and GitLab CI.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The webhook's name, such as shop.")]
_WHERE_TO_PASTE = {
    Format.GITHUB: "On GitHub, add both under Settings > Webhooks, and choose the event Workflow runs.",
    Format.GITLAB: "On GitLab, add both under Settings > Webhooks, and choose Pipeline events.",
}


@app.command()
def add(
    name: Name,
    format: Annotated[Format, typer.Option(case_sensitive=False, help="Who sends to it.")],
    to: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where failures and recoveries go. By default, your DM.")
    ] = None,
    person: common.For = None,
    as_json: AsJson = False,
) -> None:
    """Make a webhook. Its secret is printed this once."""
    origin, settings = common.origin(None, to), common.settings()

    async def add(tx: Tx) -> tuple[str, str]:
        whose = tx.people.require(person).id if person else tx.people.owner
        return await _url(tx, settings, name), await webhooks.add(tx, name, format, whose, origin)

    async def work(ledger: Ledger) -> None:
        _print_secret(settings, name, format, *await ledger.write(add), as_json)
        if await ledger.read(views.running_service):
            await common.warn_if_unserved(ledger, "its notices", origin)
        else:
            warn("No service is running on this ledger, so deliveries will fail. Start one with: taskbell serve")

    with_ledger(work, settings)


@app.command()
def replace(name: Name, as_json: AsJson = False) -> None:
    """Give a webhook a new secret. The old one stops working at once."""
    settings = common.settings()

    async def replace(tx: Tx) -> tuple[Format, str, str]:
        webhook, secret = await webhooks.replace_secret(tx, name)
        return webhook.format, await _url(tx, settings, name), secret

    _print_secret(settings, name, *with_ledger(lambda ledger: ledger.write(replace), settings), as_json)


@app.command("list")
def list_webhooks(as_json: AsJson = False) -> None:
    """List the webhooks."""
    settings = common.settings()

    async def read(tx: Tx) -> list[tuple[Webhook, str, str]]:
        return [(w, tx.people.name_of(w.person), await _url(tx, settings, w.name)) for w in await webhooks.every(tx)]

    found = with_ledger(lambda ledger: ledger.read(read), settings)
    if as_json:
        listed = [
            {"name": w.name, "format": w.format, "url": url, "person": person, "createdAt": w.created_at}
            | ({"to": str(w.origin)} if w.origin else {})
            | ({"unconfirmed": True} if w.unconfirmed else {})
            for w, person, url in found
        ]
        print_json({"webhooks": listed})
    else:
        rows = [
            (w.name, w.format, person, str(w.origin) or "their DM", local_time(w.created_at), url)
            for w, person, url in found
        ]
        columns = ("Name", "Format", "For", "Reports to", "Made", "URL")
        common.print_listing(columns, rows, len(rows), "No webhooks. Make one with: taskbell webhooks add")
        if names := [w.name for w, _, _ in found if w.unconfirmed]:
            print(f"Refused since the restore, until you run: taskbell webhooks confirm {' '.join(names)}")


@app.command()
def confirm(names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The webhooks' names.")]) -> None:
    """Let webhooks work again after `taskbell db restore`."""

    async def confirm(tx: Tx) -> None:
        for name in names:
            await webhooks.confirm(tx, name)

    with_ledger(lambda ledger: ledger.write(confirm))
    print(f"Confirmed {', '.join(names)}.")


@app.command()
def rm(name: Name) -> None:
    """Remove a webhook. It stops working at once."""
    with_ledger(lambda ledger: ledger.write(ci_runs.remove_webhook, name))
    print(f"Removed the webhook {name}.")


async def _url(tx: Tx, settings: SettingsProvider, name: str) -> str:
    return f"{await base_url(tx, settings)}/webhooks/{name}"


def _print_secret(settings: SettingsProvider, name: str, format: Format, url: str, secret: str, as_json: bool) -> None:
    if as_json:
        print_json({"name": name, "format": format, "url": url, "secret": secret})
        return
    print(f"URL     {url}\nSecret  {secret}", flush=True)
    warn(f"The secret is not shown again. {_WHERE_TO_PASTE[format]}")
    if not settings.current.http.public_url:
        warn("The URL must be one that they can reach. To have that printed here, set `public_url` under [http].")
