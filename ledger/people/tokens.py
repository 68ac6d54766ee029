"""Reporter tokens. Only a digest of each is stored."""

import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from ledger.addresses import Origin
from ledger.directory import direct_session, session_place
from ledger.errors import Conflict, Forbidden, Invalid, NotFound
from ledger.people import chat_moves
from ledger.store.base import Row
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable


@dataclass(frozen=True)
class ReporterToken:
    name: str
    digest: str
    person: str
    addresses: tuple[str, ...]
    created_at: int
    unconfirmed: bool = False  # It came back with a backup, and may have been removed since that was made.

    @property
    def creator(self) -> str:
        """Marks the token's tasks. A later token of the same name has another mark, and so inherits none."""
        return f"token:{self.name}:{self.digest[:12]}"


def new_secret() -> str:
    return "tbk_" + secrets.token_urlsafe(32)


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _from_row(row: Row) -> ReporterToken:
    addresses = tuple(json.loads(row["addresses"]))
    return ReporterToken(
        row["name"], row["digest"], row["person"], addresses, row["created_at"], bool(row["unconfirmed"])
    )


async def add(tx: Tx, name: str, person: str, addresses: Sequence[str]) -> str:
    """Make a token, and return its secret for the only time."""
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise Invalid("A token's name is up to 64 letters, digits, dots and dashes.")
    for address in addresses:
        Origin.parse(address)
    secret = new_secret()
    if not await tx.insert_new(
        "reporter_tokens",
        name=name,
        digest=digest_of(secret),
        person=tx.people.require(person).id,
        addresses=json.dumps(list(addresses)),
        created_at=tx.now,
    ):
        raise Conflict(f"There is already a token {name}. Remove it first with `taskbell tokens rm {name}`.")
    return secret


async def remove(tx: Tx, name: str) -> None:
    if not await tx.value("DELETE FROM reporter_tokens WHERE name = :name RETURNING 1", name=printable(name)):
        raise NotFound(f"There is no token {name}.")


async def confirm(tx: Tx, name: str) -> None:
    """Let a token that came back with a backup work again."""
    if not await tx.update("reporter_tokens", {"name": printable(name)}, unconfirmed=False):
        raise NotFound(f"There is no token {name}.")


async def every(tx: Tx) -> list[ReporterToken]:
    return [_from_row(row) for row in await tx.rows("SELECT * FROM reporter_tokens ORDER BY name")]


async def identify(tx: Tx, secret: str) -> ReporterToken | None:
    """Find the token with this secret, unless its person was removed or it is unconfirmed after a restore."""
    row = await tx.row("SELECT * FROM reporter_tokens WHERE digest = :digest", digest=digest_of(secret))
    return _from_row(row) if row and not row["unconfirmed"] and tx.people.with_id(row["person"]) else None


async def confine(tx: Tx, token: ReporterToken, origin: Origin, session_key: str | None) -> Origin:
    """Refuse a place beyond the token's person and addresses. Returns the origin with the account that is allowed."""
    allowed = [await chat_moves.current_origin(tx, Origin.parse(address)) for address in token.addresses]
    places = [f"the DM of {tx.people.name_of(token.person)}", *token.addresses]
    refusal = Forbidden(f"This token reports only to {', '.join(places)}.")

    def grant(asked: Origin) -> Origin | None:
        person = tx.people.at(asked.as_address())
        if person and person.id == token.person:
            return asked
        for place in allowed:
            same_chat = (place.channel, place.to) == (asked.channel, asked.to) and place.thread in (None, asked.thread)
            if same_chat and (place.account is None or asked.account in (None, place.account)):
                return Origin(asked.channel, asked.to, asked.account or place.account, asked.thread)
        return None

    if session_key and session_key != direct_session(token.person):
        place = session_place(await chat_moves.current_session(tx, session_key))
        if place is None or not grant(Origin(place.channel, place.to, thread=place.thread)):
            raise refusal
    if origin.names_a_place:
        if granted := grant(await chat_moves.current_origin(tx, origin)):
            return granted
        raise refusal
    # The last route supplies a missing platform, and could turn a bare chat or thread id into anyone's.
    if origin.to or origin.thread:
        raise refusal
    return origin
