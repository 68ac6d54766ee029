"""The webhooks through which GitHub and GitLab report their runs. Only a digest of each secret is stored."""

import re
import secrets
from dataclasses import dataclass
from enum import StrEnum

from ledger.addresses import Origin
from ledger.errors import Conflict, Invalid, NotFound
from ledger.people import chat_moves, tokens
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
CREATOR_PREFIX = "token:webhook/"  # As a token's, its tasks have a quota. No token's name has a slash.


class Format(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"


@dataclass(frozen=True)
class Webhook:
    name: str
    format: Format
    digest: str
    person: str
    origin: Origin
    created_at: int
    unconfirmed: bool = False  # It came back with a backup, and its secret may have been replaced since.

    @property
    def creator(self) -> str:
        """Marks its tasks. It has no part of the secret, so that runs go on when that is replaced."""
        return f"{CREATOR_PREFIX}{self.name}"

    @property
    def signing_key(self) -> bytes:
        """HMAC hashes a key of more than 64 bytes before it uses it, so the digest signs as the secret does."""
        return bytes.fromhex(self.digest)


def _from_row(row: Row) -> Webhook:
    return Webhook(
        row["name"],
        Format(row["format"]),
        row["digest"],
        row["requested_by"],
        tasks.origin_in(row),
        row["created_at"],
        bool(row["unconfirmed"]),
    )


def _new_secret() -> str:
    return tokens.new_secret() + secrets.token_urlsafe(18)  # 71 bytes: see `signing_key`.


async def add(tx: Tx, name: str, format: Format, person: str, origin: Origin) -> str:
    """Make a webhook, and return its secret for the only time."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise Invalid("A webhook's name is up to 64 letters, digits, dots and dashes, such as shop-ci.")
    secret = _new_secret()
    if not await tx.insert_new(
        "webhooks",
        name=name,
        format=format,
        digest=tokens.digest_of(secret),
        requested_by=person,
        created_at=tx.now,
        **tasks.origin_columns(await chat_moves.current_origin(tx, origin)),
    ):
        raise Conflict(f"There is already a webhook {name}. For a new secret, run: taskbell webhooks replace {name}")
    return secret


async def replace_secret(tx: Tx, name: str) -> tuple[Webhook, str]:
    secret = _new_secret()
    if row := await tx.update(
        "webhooks", {"name": printable(name)}, digest=tokens.digest_of(secret), unconfirmed=False
    ):
        return _from_row(row), secret
    raise _unknown(name)


async def confirm(tx: Tx, name: str) -> None:
    """Let a webhook that came back with a backup work again."""
    if not await tx.update("webhooks", {"name": printable(name)}, unconfirmed=False):
        raise _unknown(name)


async def remove(tx: Tx, name: str) -> Webhook:
    if row := await tx.row("DELETE FROM webhooks WHERE name = :name RETURNING *", name=printable(name)):
        return _from_row(row)
    raise _unknown(name)


async def every(tx: Tx) -> list[Webhook]:
    return [_from_row(row) for row in await tx.rows("SELECT * FROM webhooks ORDER BY name")]


async def get(tx: Tx, name: str) -> Webhook:
    """Find a webhook that works. It stops when its person is removed, and after a restore until it is confirmed."""
    row = await tx.row("SELECT * FROM webhooks WHERE name = :name AND NOT unconfirmed", name=name)
    if row and (row["requested_by"] == tx.people.owner or tx.people.with_id(row["requested_by"])):
        return _from_row(row)
    raise _unknown(name)


def _unknown(name: str) -> NotFound:
    return NotFound(f"There is no webhook {name}.")
