"""What the commands share: the ledger, option types, and ways to print."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, TypeVar

import typer

from bot.cli import completion
from bot.durations import parse_duration
from bot.operations.views import obstacle
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Origin
from ledger.database import Ledger
from ledger.flows.records import Flow
from ledger.tasks.records import Task
from ledger.timing import SECOND, spell_duration
from ledger.transaction import Tx

T = TypeVar("T")
Listed = TypeVar("Listed", Task, Flow)

_PAGE = 200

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


async def stream_json(
    ledger: Ledger,
    filters: Mapping[str, Any],
    key: str,
    page: Callable[[Tx, int, tuple[int, int] | None], Awaitable[list[Listed]]],
    as_json: Callable[[Tx, Listed], Awaitable[Any]],
    limit: int | None,
) -> None:
    """Print a list a page at a time, with its count last. No read stays open while the output is blocked."""

    async def read(tx: Tx, size: int, after: tuple[int, int] | None) -> list[tuple[Listed, Any]]:
        return [(each, await as_json(tx, each)) for each in await page(tx, size, after)]

    count, found = 0, await ledger.read(read, min(limit or _PAGE, _PAGE), None)
    print(f'{json.dumps(filters)[:-1]}, "{key}": [', end="")
    while found:
        for _, values in found:
            print(f"{',' if count else ''}\n  {json.dumps(values)}", end="")
            count += 1
        last, size = found[-1][0], _PAGE if limit is None else min(limit - count, _PAGE)
        found = await ledger.read(read, size, (last.created_at, last.seq))
    print(f'\n], "count": {count}}}')


def print_listing(columns: Sequence[str], rows: Sequence[Sequence[str]], total: int, if_empty: str) -> None:
    from bot.cli.tables import print_table

    if rows:
        print_table(columns, rows)
    else:
        print(if_empty)
    if total > len(rows):
        print(f"+{total - len(rows)} more. Use --limit, a filter, or --json.")


def print_fields(values: Mapping[str, Any], scrub: Callable[[str], str]) -> None:
    for name, value in values.items():
        is_time = name.endswith(("At", "After")) or name == "at"
        text = str(value).lower() if isinstance(value, bool) else str(value)
        shown = local_time(value) if is_time else spell_duration(value) if name.endswith("Ms") else scrub(text)
        print(f"{name.removesuffix('Ms'):<21}{shown}".replace("\n", "\n" + " " * 21))


async def warn_if_unserved(ledger: Ledger, what: str, *origins: Origin | None) -> None:
    if trouble := await ledger.read(obstacle, what, *origins):
        warn(trouble)


def warn(message: str) -> None:
    # The terminal may be gone, and that must never cost a result.
    with suppress(OSError):
        os.write(2, f"taskbell: {message}\n".encode(errors="replace"))


def local_time(instant: int) -> str:
    return datetime.fromtimestamp(instant / SECOND).strftime("%Y-%m-%d %H:%M:%S")
