"""Who may use the Control UI: one-time links, and the sessions that they open. Only digests are stored."""

from ledger.directory import UNCLAIMED
from ledger.people.tokens import digest_of, new_secret
from ledger.timing import DAY, MINUTE
from ledger.transaction import Tx

LINK_LASTS = 10 * MINUTE
SESSION_LASTS = 14 * DAY
_IN_FORCE = "digest = :digest AND kind = :kind AND expires_at > :now"


async def new_link(tx: Tx) -> str:
    return await _issue(tx, "link", LINK_LASTS)


async def redeem(tx: Tx, code: str) -> str | None:
    """Use up a link's code, and return the secret of a new session."""
    used = await tx.value(f"DELETE FROM ui_sign_ins WHERE {_IN_FORCE} RETURNING 1", digest=digest_of(code), kind="link")
    return await _issue(tx, "session", SESSION_LASTS) if used else None


async def is_signed_in(tx: Tx, secret: str) -> bool:
    return bool(
        await tx.value(f"SELECT 1 FROM ui_sign_ins WHERE {_IN_FORCE}", digest=digest_of(secret), kind="session")
    )


async def sign_out(tx: Tx, secret: str) -> None:
    await tx.run("DELETE FROM ui_sign_ins WHERE digest = :digest", digest=digest_of(secret))


async def sign_out_all(tx: Tx) -> int:
    """Unused links go too. Returns the number of sessions that were ended."""
    await _forget_expired(tx)
    return (await tx.column("DELETE FROM ui_sign_ins RETURNING kind")).count("session")


async def end_former_owners(tx: Tx) -> None:
    """A sign-in acts as the owner, so it ends when that is someone else. One that names nobody is theirs."""
    owner = tx.people.owner
    unnamed = "person_id IS NULL OR person_id = :unclaimed"
    await tx.run(f"UPDATE ui_sign_ins SET person_id = :owner WHERE {unnamed}", owner=owner, unclaimed=UNCLAIMED)
    await tx.run("DELETE FROM ui_sign_ins WHERE person_id <> :owner", owner=owner)


async def _issue(tx: Tx, kind: str, lasts: int) -> str:
    await _forget_expired(tx)
    secret = new_secret()
    await tx.insert(
        "ui_sign_ins", digest=digest_of(secret), kind=kind, expires_at=tx.now + lasts, person_id=tx.people.owner
    )
    return secret


async def _forget_expired(tx: Tx) -> None:
    await tx.run("DELETE FROM ui_sign_ins WHERE expires_at <= :now")
