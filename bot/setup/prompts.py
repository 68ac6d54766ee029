"""Questions at the terminal. Without one, each names the flag that answers it."""

import asyncio
import getpass
import os
from collections.abc import Sequence

from bot.errors import CommandError


def is_interactive() -> bool:
    return os.isatty(0)


def require_terminal(instead: str) -> None:
    if not is_interactive():
        raise CommandError(f"There is no terminal to ask at. {instead}.")


def choose(question: str, choices: Sequence[str]) -> str:
    listed = ", ".join(f"{number} {choice}" for number, choice in enumerate(choices, 1))
    while True:
        typed = input(f"{question} ({listed}): ").strip().lower()
        for number, choice in enumerate(choices, 1):
            if typed and (typed == str(number) or choice.startswith(typed)):
                return choice


def confirm(question: str) -> bool:
    return input(f"{question} (y/N): ").strip().lower() in ("y", "yes")


def secret(question: str) -> str:
    return getpass.getpass(f"{question}: ").strip()


async def line(question: str) -> str:
    """Read a line without blocking the event loop. A thread in `input` would outlast a Ctrl-C."""
    print(f"{question}: ", end="", flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(0)
    if not (text := os.read(0, 4096)):
        raise EOFError
    return text.decode(errors="replace").strip()
