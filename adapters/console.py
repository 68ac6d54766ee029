"""The terminal as a chat."""

import asyncio
import errno
import os
import re
import signal
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from rich.console import Console
from rich.style import Style
from rich.text import Text

from adapters.contract import Button, Card, CheckResult, Failure, Host, Inbound, PlatformLimits, SendError, Tone, Upload
from adapters.prose import Block, BlockKind, bullet_of
from ledger.addresses import CONSOLE, Address

_COLOURS = {Tone.NEUTRAL: "dim", Tone.ACTIVE: "blue", Tone.GOOD: "green", Tone.WARNING: "yellow", Tone.BAD: "red"}
_STDIN = 0


class ConsoleAdapter:
    limits = PlatformLimits()

    def __init__(self, *, reads_keyboard: bool = True) -> None:
        self._screen = Console(highlight=False, soft_wrap=True)
        # Rich would exit the program, and a notice must count as not sent instead.
        self._screen.on_broken_pipe = _raise_broken_pipe  # type: ignore[method-assign]
        self._typed: asyncio.Queue[str] = asyncio.Queue()
        self._reads_keyboard = reads_keyboard
        self._keyboard: threading.Thread | None = None
        self.keyboard_closed = asyncio.Event()

    async def run(self, host: Host) -> None:
        host.ready("this terminal")
        if self._reads_keyboard:
            self.listen_to_keyboard()
        while True:
            line = await self._typed.get()
            found = re.fullmatch(r"/?tasks\b(.*)|/(status|help)", line.strip(), re.IGNORECASE)
            command = (found[1] or found[2] or "").strip() if found else None
            reply = await host.handle(Inbound(uuid.uuid4().hex, CONSOLE, CONSOLE, command, text=line, is_to_bot=True))
            if reply:
                self._show(reply.card)
            self._typed.task_done()

    def listen_to_keyboard(self) -> None:
        if self._keyboard is None:
            # Otherwise a service put in the background would be stopped for reading its terminal.
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)
            call = asyncio.get_running_loop().call_soon_threadsafe
            self._keyboard = threading.Thread(target=self._read_keyboard, args=(call,), daemon=True)
            self._keyboard.start()

    async def enter(self, line: str) -> None:
        """Type a line, and wait for its answer."""
        self._typed.put_nowait(line)
        await self._typed.join()

    async def send(self, address: Address, card: Card, key: str) -> str:
        self._show(card)
        return key

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        """What was printed cannot be changed, so progress gets one more line."""
        self._show(
            Card(text=" · ".join(filter(None, (card.title, card.facts, *card.text.splitlines()))), tone=card.tone)
        )

    async def upload(self, address: Address, upload: Upload, key: str) -> str:
        self._show(Card(f"📎 {upload.name}", facts=upload.caption, footer="Print it with: taskbell tasks log"))
        return key

    async def find(self, address: Address, key: str, since: int) -> str | None:
        raise SendError(Failure.PERMANENT, "a terminal cannot be read back")

    async def check(self) -> Sequence[CheckResult]:
        return ()

    def _show(self, card: Card) -> None:
        bar = Text("│ ", _COLOURS[card.tone])
        try:
            self._screen.print(Text("\n").join([*(bar + line for line in _lines(card)), Text()]))
        except OSError as error:
            raise SendError(Failure.TRANSIENT, f"the terminal is gone: {error.strerror}") from error

    def _read_keyboard(self, call: Callable[..., object]) -> None:
        # Not sys.stdin: a thread that is blocked in it holds a lock that Python needs at exit.
        pending = b""
        with suppress(RuntimeError):  # The loop has closed.
            while data := _read_when_in_foreground():
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    call(self._typed.put_nowait, line.decode(errors="replace"))
            call(self.keyboard_closed.set)


def _raise_broken_pipe() -> None:
    raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def _read_when_in_foreground() -> bytes:
    while True:
        try:
            return os.read(_STDIN, 4096)
        except OSError as error:
            if error.errno != errno.EIO:
                return b""
            time.sleep(1)


def _lines(card: Card) -> list[Text]:
    lines = [Text(card.title, "bold"), _ref_and_facts(card.ref, card.facts), *map(Text, card.text.splitlines())]
    lines += [line for block in card.body for line in _formatted(block).split()]
    lines += [Text(f"  {line}") for line in card.output.splitlines()]
    for entry in card.entries:
        lines += [Text(entry.title, "bold"), Text("   ") + _ref_and_facts(entry.ref, entry.facts)]
        lines += [Text(f"   {line}") for line in entry.note.splitlines()]
    choices = card.menu.choices if card.menu else ()
    lines += [Text(card.footer, "dim"), Text(_as_commands((*choices, *card.buttons)), "dim")]
    return [line for line in lines if line.plain.strip()]


def _formatted(block: Block) -> Text:
    text = Text("> " * block.is_quoted + bullet_of(block))
    for span in block.spans:
        colour = "cyan" if span.code or block.kind is BlockKind.CODE else None
        is_bold = span.bold or block.kind is BlockKind.HEADING
        text.append(span.text, Style(color=colour, bold=is_bold, italic=span.italic, strike=span.strike))
    return text


def _ref_and_facts(ref: str, facts: str) -> Text:
    return Text(" · ", "dim").join(part for part in (Text(ref, "cyan"), Text(facts, "dim")) if part)


def _as_commands(buttons: Sequence[Button]) -> str:
    return "   ".join(
        f"{button.label}: /tasks {button.command.removeprefix('ask-')}"
        for button in buttons
        if button.label != "Refresh"
    )
