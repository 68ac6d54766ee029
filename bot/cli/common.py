"""What the commands share: the ledger, option types, and ways to print."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, TypeVar

import typer

from bot.durations import parse_duration
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Origin
from ledger.database import Ledger
from ledger.timing import SECOND

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Lookup = Annotated[str, typer.Argument(metavar="LOOKUP", help="A task id, its start, a run id or a session key.")]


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
    """`--channel slack --to channel:C1` is `--to slack:channel:C1`, and `--channel` alone leaves the rest open."""
    if channel is None:
        return Origin() if to is None else parsed(Origin.parse, to, "--to")
    place, _, account = (to or "").partition("@")
    return parsed(lambda text: Origin.of(channel, text, account), place, "--to")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def warn(message: str) -> None:
    # The terminal may be gone, and that must never cost a result.
    with suppress(OSError):
        os.write(2, f"taskbell: {message}\n".encode(errors="replace"))


def local_time(instant: int) -> str:
    return datetime.fromtimestamp(instant / SECOND).strftime("%Y-%m-%d %H:%M:%S")
