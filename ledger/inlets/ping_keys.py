"""Ping keys. Each belongs to one person and address, and only its digest is stored."""

import shlex
from dataclasses import dataclass

from ledger.addresses import Origin
from ledger.checks.records import Check
from ledger.directory import People, direct_session
from ledger.errors import Conflict, NotFound
from ledger.people import chat_moves, tokens
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.transaction import KeyedRead, Tx


@dataclass(frozen=True)
class PingKey:
    digest: str
    person: str
    origin: Origin
    created_at: int
    unconfirmed: bool = False  # It came back with a backup, and may have been replaced since that was made.

    def reaches(self, check: Check) -> bool:
        """As a token does, it reports only for its person, to its address or their DM."""
        ours, theirs = self.origin, check.origin
        is_there = (ours.channel, ours.to) == (theirs.channel, theirs.to) and ours.thread in (None, theirs.thread)
        is_in_dm = check.requester_session_key == direct_session(self.person)
        return check.requested_by == self.person and (is_in_dm or (ours.names_a_place and is_there))

    def confirming_command(self, people: People) -> str:
        whose = () if self.person == people.owner else ("--for", people.name_of(self.person))
        where = ("--to", str(self.origin)) if self.origin else ()
        return shlex.join(("taskbell", "checks", "ping-key", "--confirm", *whose, *where))


def _from_row(_: Tx, row: Row) -> PingKey:
    return PingKey(
        row["digest"], row["requested_by"], tasks.origin_in(row), row["created_at"], bool(row["unconfirmed"])
    )


_BY_DIGEST = KeyedRead("ping_keys", "digest", "ping key", _from_row)


async def add(tx: Tx, person: str, origin: Origin, *, replace: bool = False) -> str:
    """Make a key, and return it for the only time."""
    origin = await chat_moves.current_origin(tx, origin)
    if await _delete(tx, person, origin) and not replace:
        raise Conflict(f"There is already a ping key {_whose(tx, person, origin)}. Add --replace for a new one.")
    secret = tokens.new_secret()
    columns = tasks.origin_columns(origin)
    await tx.insert("ping_keys", digest=tokens.digest_of(secret), requested_by=person, created_at=tx.now, **columns)
    return secret


async def remove(tx: Tx, person: str, origin: Origin) -> None:
    if not await _delete(tx, person, await chat_moves.current_origin(tx, origin)):
        raise _unknown(tx, person, origin)


async def confirm(tx: Tx, person: str, origin: Origin) -> None:
    """Let a key that came back with a backup work again."""
    if not (digests := await _digests(tx, person, await chat_moves.current_origin(tx, origin))):
        raise _unknown(tx, person, origin)
    for digest in digests:
        await tx.update("ping_keys", {"digest": digest}, unconfirmed=False)


async def every(tx: Tx) -> list[PingKey]:
    return [_from_row(tx, row) for row in await tx.rows("SELECT * FROM ping_keys ORDER BY created_at, digest")]


async def identify(tx: Tx, secret: str) -> PingKey | None:
    """Find the key that has this secret.

    A key stops working when its person is removed, and after a restore until it is confirmed.
    """
    key = await tx.fetch(_BY_DIGEST, tokens.digest_of(secret))
    return (
        key
        if key and not key.unconfirmed and (key.person == tx.people.owner or tx.people.with_id(key.person))
        else None
    )


async def _digests(tx: Tx, person: str, origin: Origin) -> list[str]:
    return [key.digest for key in await every(tx) if (key.person, key.origin) == (person, origin)]


async def _delete(tx: Tx, person: str, origin: Origin) -> bool:
    digests = await _digests(tx, person, origin)
    await tx.run("DELETE FROM ping_keys WHERE digest IN :digests", digests=digests)
    return bool(digests)


def _unknown(tx: Tx, person: str, origin: Origin) -> NotFound:
    return NotFound(f"There is no ping key {_whose(tx, person, origin)}. See: taskbell checks ping-key --list")


def _whose(tx: Tx, person: str, origin: Origin) -> str:
    return f"for {tx.people.name_of(person)} and {origin or 'their DM'}"
