"""`taskbell serve`, `demo` and `event`."""

import asyncio
import gc
import os
import signal
from typing import Annotated

import typer

from bot.cli import common
from bot.cli.common import AsJson, print_json, with_ledger
from ledger.database import Ledger
from ledger.delivery import system_events


def serve(
    console: Annotated[
        bool, typer.Option("--console", help="Use this output as a chat, even if it is no terminal.")
    ] = False,
) -> None:
    """Run the bot, the heartbeat and the HTTP API."""
    import uvloop

    from adapters.console import ConsoleAdapter
    from bot.logs import start_logging
    from bot.service.app import Service

    settings = common.settings()
    start_logging(lambda text: settings.rules.scrub(text))
    uses_console = console or (not settings.current.has_chat_account and os.isatty(0) and os.isatty(1))

    async def serve_until_stopped() -> None:
        stop_requested = stop_signal()
        async with Service(settings, ConsoleAdapter() if uses_console else None).running():
            tune_garbage_collection()
            if uses_console:
                print("This terminal is the chat. Type /tasks, or /tasks help.", flush=True)
            await stop_requested.wait()

    uvloop.run(serve_until_stopped())


def tune_garbage_collection() -> None:
    gc.freeze()  # Or else each full collection walks the SDKs, and holds up every chat meanwhile.
    gc.set_threshold(10_000)  # Or else a batch's rows are walked many times before they are freed.


def demo() -> None:
    """Watch Taskbell work in this terminal. It needs no token, settings or network."""
    from bot.setup.demo import run_demo

    async def show() -> None:
        await run_demo(stop_signal())

    asyncio.run(show())


def event(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="The text to post.")],
    session: Annotated[str | None, typer.Option(metavar="KEY", help="The session. By default, the owner's DM.")] = None,
    next_heartbeat: Annotated[bool, typer.Option("--next-heartbeat", help="Wait for the periodic heartbeat.")] = False,
    as_json: AsJson = False,
) -> None:
    """Queue a system event, for a session's heartbeat to post."""

    async def queue(ledger: Ledger) -> None:
        key = await ledger.write(system_events.add, " ".join(text), session, wakes=not next_heartbeat)
        if as_json:
            print_json({"sessionKey": key, "wake": not next_heartbeat})
        else:
            print(f"Queued for {'the next heartbeat of ' if next_heartbeat else ''}{key}.")
        await common.warn_if_unserved(ledger, "the event")

    with_ledger(queue)


def stop_signal() -> asyncio.Event:
    stop_requested = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number == signal.SIGTERM or signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop_requested.set)
    return stop_requested
