"""`taskbell checks ping-key`: let scripts ping checks by name, and create them."""

from typing import Annotated

import typer

from bot.cli import common
from bot.cli.common import AsJson, local_time, print_json, warn, with_ledger
from bot.errors import CommandError
from bot.operations.service_url import base_url
from ledger.inlets import ping_keys
from ledger.inlets.ping_keys import PingKey
from ledger.transaction import Tx


def ping_key(
    person: Annotated[
        str | None, typer.Option("--for", metavar="PERSON", help="Whose checks it reaches. By default, the owner's.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where the checks that it creates alert. By default, the DM.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Make a new key. The old one stops at once.")] = False,
    remove: Annotated[bool, typer.Option("--rm", help="Remove the key instead.")] = False,
    confirm: Annotated[bool, typer.Option("--confirm", help="Let the key work again after a restore.")] = False,
    list_all: Annotated[bool, typer.Option("--list", help="List who has a key instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a key for pings by name. It is printed this once."""
    if replace + remove + confirm + list_all > 1:
        raise CommandError("Give only one of --replace, --rm, --confirm and --list.")
    if list_all:
        return _list(as_json)
    origin, settings = common.origin(None, to), common.settings()

    def whose(tx: Tx) -> str:
        return tx.people.require(person).id if person else tx.people.owner

    async def add(tx: Tx) -> tuple[str, str]:
        return await ping_keys.add(tx, whose(tx), origin, replace=replace), await base_url(tx, settings)

    if confirm:
        with_ledger(lambda ledger: ledger.write(lambda tx: ping_keys.confirm(tx, whose(tx), origin)), settings)
        return print_json({"confirmed": True}) if as_json else print("Confirmed the ping key.")
    if remove:
        with_ledger(lambda ledger: ledger.write(lambda tx: ping_keys.remove(tx, whose(tx), origin)), settings)
        return print_json({"removed": True}) if as_json else print("Removed the ping key.")
    key, site = with_ledger(lambda ledger: ledger.write(add), settings)
    if as_json:
        return print_json({"key": key, "url": f"{site}/ping/{key}"})
    print(key, flush=True)
    return warn(f"The key is not shown again. Ping a check, or create it, with: curl '{site}/ping/KEY/NAME?create=1'")


def _list(as_json: bool) -> None:
    async def read(tx: Tx) -> tuple[list[tuple[PingKey, str]], list[str]]:
        keys = await ping_keys.every(tx)
        commands = [key.confirming_command(tx.people) for key in keys if key.unconfirmed]
        return [(key, tx.people.name_of(key.person)) for key in keys], commands

    found, confirming_commands = with_ledger(lambda ledger: ledger.read(read))
    if as_json:
        listed = [
            {"person": person, "createdAt": key.created_at}
            | ({"to": str(key.origin)} if key.origin else {})
            | ({"unconfirmed": True} if key.unconfirmed else {})
            for key, person in found
        ]
        print_json({"pingKeys": listed})
    else:
        rows = [(person, local_time(key.created_at), str(key.origin) or "their DM") for key, person in found]
        common.print_listing(("For", "Made", "Reports to"), rows, len(rows), "No ping keys.")
        for command in confirming_commands:
            print(f"Refused since the restore, until you run: {command}")
