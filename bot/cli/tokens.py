"""`taskbell tokens`: let other machines report their own work."""

import shlex
import sys
from typing import Annotated

import typer

from bot.cli import common
from bot.cli.common import AsJson, local_time, print_json, warn, with_ledger
from ledger.addresses import Origin
from ledger.people import tokens
from ledger.transaction import Tx
from taskbell_client.cli.tables import print_table

app = typer.Typer(help="Manage the tokens with which other machines report.", no_args_is_help=True)

TokenName = Annotated[str, typer.Argument(metavar="NAME", help="The token's name, such as ci.")]


@app.command()
def add(
    name: TokenName,
    person: Annotated[
        str | None, typer.Option("--for", metavar="PERSON", help="Whose work it reports. By default, the owner's.")
    ] = None,
    to: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="A place it may report to, besides that person's DM.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a reporter token. It is printed this once."""
    addresses = [str(common.parsed(Origin.parse, address, "--to")) for address in to or ()]

    async def add(tx: Tx) -> str:
        return await tokens.add(tx, name, person or tx.people.name_of(tx.people.owner), addresses)

    settings = common.settings()
    secret = with_ledger(lambda ledger: ledger.write(add), settings)
    if as_json:
        print_json({"name": name, "token": secret})
    else:
        print(secret, flush=True)
        warn(_set_up_lines(settings.current.http.public_url, secret))


def _set_up_lines(url: str | None, secret: str) -> str:
    """Say how to set up the other machine.

    The token is repeated only at a terminal, since stderr may otherwise be a log.
    """
    token = secret if sys.stderr.isatty() else "THE_TOKEN"
    lines = [
        "The token is not shown again. On the other machine, which needs only Python 3.9 or later:\n",
        f"  export TASKBELL_URL={shlex.quote(url or 'https://taskbell.example.com')} TASKBELL_TOKEN={token}",
        '  curl -fsS -H "Authorization: Bearer $TASKBELL_TOKEN" -o taskbell "$TASKBELL_URL/taskbell.pyz"',
        "  chmod +x taskbell",
        "  ./taskbell run -- echo hello\n",
    ]
    if url is None:
        lines.append("Put in the service's own URL. To have it filled in here, set `public_url` under [http].")
    return "\n".join(lines)


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the reporter tokens."""

    async def read(tx: Tx) -> list[tuple[tokens.ReporterToken, str]]:
        return [(token, tx.people.name_of(token.person)) for token in await tokens.every(tx)]

    found = with_ledger(lambda ledger: ledger.read(read))
    if as_json:
        listed = [
            {"name": t.name, "person": person, "addresses": t.addresses, "createdAt": t.created_at}
            | ({"unconfirmed": True} if t.unconfirmed else {})
            for t, person in found
        ]
        print_json({"tokens": listed})
    elif found:
        rows = [
            (t.name, person, local_time(t.created_at), ", ".join(("their DM", *t.addresses))) for t, person in found
        ]
        print_table(("Name", "For", "Made", "Reports to"), rows)
        if names := [t.name for t, _ in found if t.unconfirmed]:
            print(f"Refused since the restore, until you run: taskbell tokens confirm {' '.join(names)}")
    else:
        print("No reporter tokens.")


@app.command()
def confirm(names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The tokens' names.")]) -> None:
    """Let tokens work again after `taskbell db restore`."""

    async def confirm(tx: Tx) -> None:
        for name in names:
            await tokens.confirm(tx, name)

    with_ledger(lambda ledger: ledger.write(confirm))
    print(f"Confirmed {', '.join(names)}.")


@app.command()
def rm(name: TokenName) -> None:
    """Remove a reporter token. It stops working at once."""
    with_ledger(lambda ledger: ledger.write(tokens.remove, name))
    print(f"Removed the token {name}.")
