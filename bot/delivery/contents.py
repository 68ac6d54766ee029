"""A message's contents as they are frozen in the ledger. This is a stored format: change it only by migration."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

from adapters.contract import Button, Card, Entry, Menu, Tone, Upload
from adapters.prose import Block, BlockKind, Span
from bot.presentation.phrases import joined
from ledger import file_transfers
from ledger.database import Ledger
from ledger.delivery.messages import Message

REPEAT_LABEL = "This may be a repeat."


@dataclass(frozen=True)
class FileContents:
    """One of a task's stored files, a message's upload, or a text that was too long for its message."""

    name: str
    caption: str
    task_id: str | None = None
    text: str | None = None
    upload_id: str | None = None


def freeze(contents: Card | FileContents) -> dict[str, Any]:
    return asdict(contents)


def card_of(message: Message) -> Card:
    stored = message.contents
    entries = tuple(Entry(**entry | {"buttons": _buttons(entry)}) for entry in stored["entries"])
    card = replace(Card(**stored), entries=entries, buttons=_buttons(stored), tone=Tone(stored["tone"]))
    card = replace(card, body=tuple(map(_block, stored.get("body", ()))))
    if menu := stored.get("menu"):
        card = replace(card, menu=Menu(menu["placeholder"], tuple(Button(**choice) for choice in menu["choices"])))
    return labelled(card, message)


def labelled(card: Card, message: Message) -> Card:
    return replace(card, footer=joined(card.footer, REPEAT_LABEL)) if message.unsettled else card


@asynccontextmanager
async def upload_of(ledger: Ledger, message: Message) -> AsyncIterator[Upload]:
    file = FileContents(**message.contents)
    caption = joined(file.caption, REPEAT_LABEL if message.unsettled else "")
    async with (
        file_transfers.opened_upload(ledger, file.upload_id)
        if file.upload_id
        else file_transfers.opened(ledger, file.task_id or "", file.name)
        if file.text is None
        else nullcontext(io.BytesIO(file.text.encode()))
    ) as source:
        yield Upload(ledger.rules().scrub(file.name), source, caption)


def _buttons(stored: dict[str, Any]) -> tuple[Button, ...]:
    return tuple(Button(**button) for button in stored["buttons"])


def _block(stored: dict[str, Any]) -> Block:
    return replace(
        Block(**stored), kind=BlockKind(stored["kind"]), spans=tuple(Span(**span) for span in stored["spans"])
    )
