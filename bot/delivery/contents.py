"""A message's contents as they are frozen in the ledger. This is a stored format: change it only by migration."""

import io
from dataclasses import asdict, dataclass, replace
from typing import Any

from adapters.contract import Button, Card, Entry, Tone, Upload
from bot.chat.phrases import joined
from ledger import files
from ledger.messages import Message
from ledger.transaction import Tx

REPEAT_LABEL = "This may be a repeat."


@dataclass(frozen=True)
class FileContents:
    """Either one of a task's stored files, or a text that was too long for its message."""

    name: str
    caption: str
    task_id: str | None = None
    text: str | None = None


def freeze(contents: Card | FileContents) -> dict[str, Any]:
    return asdict(contents)


def card_of(message: Message) -> Card:
    stored = message.contents
    entries = tuple(Entry(**entry | {"buttons": _buttons(entry)}) for entry in stored["entries"])
    card = replace(Card(**stored), entries=entries, buttons=_buttons(stored), tone=Tone(stored["tone"]))
    return replace(card, footer=joined(card.footer, REPEAT_LABEL)) if message.unsettled else card


async def upload_of(tx: Tx, message: Message) -> Upload:
    file = FileContents(**message.contents)
    if file.text is None:
        data = await files.contents(tx, await files.require(tx, file.task_id or "", file.name))
    else:
        data = file.text.encode()
    return Upload(
        tx.scrub(file.name), io.BytesIO(data), joined(file.caption, REPEAT_LABEL if message.unsettled else "")
    )


def _buttons(stored: dict[str, Any]) -> tuple[Button, ...]:
    return tuple(Button(**button) for button in stored["buttons"])
