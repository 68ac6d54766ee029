"""What the commands share: the ledger, option types, and ways to print."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Annotated, Any, TypeVar

import typer

from bot.cli import completion
from bot.cli.output import print_listing as print_listing
from bot.cli.output import stream_json as stream_json
from bot.cli.output import warn as warn
from bot.operations.views import obstacle
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Origin
from ledger.database import Ledger
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.cli import task_text
from taskbell_client.durations import parse_duration

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int | None, typer.Option(min=1, max=10**9, help="At most this many: 50 in the table, all in JSON.")]
To = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Where to send the result. By default, your DM.")]
Channel = Annotated[str | None, typer.Option(metavar="PLATFORM", help="The platform, if --to leaves it out.")]
For = Annotated[str | None, typer.Option("--for", metavar="PERSON", help="The requester. By default, the owner.")]
Arguments = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A value for a parameter.")]
Lookup = Annotated[
    str,
    typer.Argument(
        metavar="LOOKUP", help="A task id, its start, a run id or a session key.", autocompletion=completion.task_ids
    ),
]


def settings() -> SettingsProvider:
    return SettingsProvider(StateFolder.from_environment())


def with_ledger(work: Callable[[Ledger], Awaitable[T]], provider: SettingsProvider | None = None) -> T:
    async def opened() -> T:
        async with (provider or settings()).open_ledger() as ledger:
            return await work(ledger)

    return asyncio.run(opened())


def parsed(parse: Callable[[str], T], text: str, option: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def duration(text: str | None, option: str) -> int | None:
    return None if text is None else parsed(parse_duration, text, option)


def origin(channel: str | None, to: str | None) -> Origin:
    """Parse `--channel` and `--to`. `--channel slack --to channel:C1` is the same as `--to slack:channel:C1`."""
    if channel is None:
        return Origin() if to is None else parsed(Origin.parse, to, "--to")
    place, _, account = (to or "").partition("@")
    return parsed(lambda text: Origin.of(channel, text, account), place, "--to")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def masked_facts(tx: Tx, facts: Mapping[str, str | None]) -> str:
    """Lay out labelled facts. They are masked first, since a secret that is wrapped cannot be recognised."""
    return task_text.labelled({label: tx.scrub.optional(text) for label, text in facts.items()})


async def warn_if_unserved(ledger: Ledger, what: str, *origins: Origin | None) -> None:
    if trouble := await ledger.read(obstacle, what, *origins):
        warn(trouble)


def local_time(instant: int) -> str:
    return datetime.fromtimestamp(instant / SECOND).strftime("%Y-%m-%d %H:%M:%S")
