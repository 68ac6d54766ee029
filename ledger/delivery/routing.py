"""The one place that decides where a notice goes."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import TYPE_CHECKING

from ledger.addresses import DEFAULT_ACCOUNT, Address, Origin
from ledger.directory import direct_session, session_person
from ledger.people import last_routes
from ledger.transaction import Tx

if TYPE_CHECKING:
    from ledger.delivery.notices import Notice

# The platform and name of each bot account that the service has settings for.
Accounts = Collection[tuple[str, str]]


class DeliveryPath(StrEnum):
    DIRECT = "direct"
    LAST_ROUTE = "last_route"
    REQUESTER_DM = "requester_dm"


class FailureKind(StrEnum):
    """Why an address was given up on. A stalled one is worth going back to when there is no other."""

    REFUSED = "refused"
    STALLED = "stalled"


async def direct_address(tx: Tx, origin: Origin, session_key: str) -> Address | None:
    """The origin, completed from the session's last route. None sends a notice to the session's queue."""
    return origin.completed_from(await last_routes.last_route(tx, session_key)) if origin else None


async def likely_address(tx: Tx, origin: Origin, session_key: str) -> Address | None:
    """Where a result would go as things stand."""
    if address := await direct_address(tx, origin, session_key):
        return address
    place = await heartbeat_address(tx, session_key, "", {}, await last_known_accounts(tx))
    return place[0] if place else await last_routes.last_route(tx, session_key)


async def last_known_accounts(tx: Tx) -> Accounts:
    stored = await tx.value("SELECT accounts FROM services ORDER BY seen_at DESC LIMIT 1")
    return [(account["channel"], account["account"]) for account in json.loads(stored or "[]")]


async def place_for(tx: Tx, event: "Notice", accounts: Accounts) -> tuple[Address, DeliveryPath] | None:
    """Find the address for a system event.

    A result that was queued only for an agent's sake still goes to its origin.
    """
    if event.meant_for and not event.tried:
        origin = Address.parse(event.meant_for)
        if tx.people.session_at(origin) == event.session_key:
            return origin, DeliveryPath.DIRECT
    return await heartbeat_address(tx, event.session_key, event.requester, event.tried, accounts)


async def heartbeat_address(
    tx: Tx, session_key: str, requester: str, tried: Mapping[str, FailureKind], accounts: Accounts
) -> tuple[Address, DeliveryPath] | None:
    """The session's last route, else the requester's own DM, and never anywhere else."""
    own_dms = tx.people.direct_addresses(session_person(session_key))
    requester_route = await last_routes.last_route(tx, direct_session(requester))
    candidates = [
        (await last_routes.last_route(tx, session_key), DeliveryPath.LAST_ROUTE),
        *((address, DeliveryPath.LAST_ROUTE) for address in own_dms),
        *(
            (address, DeliveryPath.REQUESTER_DM)
            for address in (requester_route, *tx.people.direct_addresses(requester))
        ),
    ]
    usable: dict[str, tuple[Address, DeliveryPath]] = {}
    for candidate, path in candidates:
        if candidate and (address := through_known_account(candidate, accounts)):
            usable.setdefault(str(address), (address, path))
    untried = [written for written in usable if written not in tried]
    stalled = [written for written, failure in tried.items() if failure is FailureKind.STALLED and written in usable]
    return next((usable[written] for written in untried + stalled), None)


def through_known_account(address: Address, accounts: Accounts) -> Address | None:
    """Give an address with an account that the service has, if there is one.

    A person's id names no account, so where there is no `default` another bot of that platform may DM them.
    """
    if (address.channel, address.account) in accounts:
        return address
    if address.is_direct and address.account == DEFAULT_ACCOUNT:
        return next((replace(address, account=name) for channel, name in accounts if channel == address.channel), None)
    return None


def is_orphaned(tx: Tx, session_key: str, requester: str) -> bool:
    """Whether both the requester and the person whose DM the session was have been removed."""
    person = session_person(session_key)
    return person is not None and not tx.people.with_id(person) and not tx.people.direct_addresses(requester)
