"""What the calls of a reporter share: the caller, the common fields of their bodies, and the status of a refusal."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from bot.operations.access import Access
from ledger import errors
from ledger.addresses import AddressError, Origin
from ledger.errors import Forbidden, Invalid, LedgerError
from ledger.people import quotas, tokens
from ledger.people.history import Author
from ledger.people.tokens import ReporterToken
from ledger.tasks import creation, lookup
from ledger.tasks.lookup import OPERATOR_AS_REPORTER, Scope
from ledger.tasks.ownership import Requester
from ledger.tasks.records import OPERATOR, Task
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.durations import LONGEST

_HTTP_STATUSES = (
    (errors.TooLarge, 413),
    (errors.Invalid, 400),
    (errors.Forbidden, 403),
    (errors.NotFound, 404),
    (errors.TooSlow, 408),
    (errors.Conflict, 409),
    (errors.TooMany, 429),
    (errors.Unavailable, 503),
)

Name = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]+$")]
Seconds = Annotated[float, Field(ge=0.001, le=LONGEST // SECOND)]


def http_status(error: LedgerError) -> int:
    return next(status for kind, status in _HTTP_STATUSES if isinstance(error, kind))


@dataclass(frozen=True)
class Caller:
    """The operator, unless it holds a reporter token."""

    token: ReporterToken | None = None

    @property
    def creator(self) -> str:
        return self.token.creator if self.token else OPERATOR

    @property
    def scope(self) -> Scope:
        return Scope.of_creator(self.creator) if self.token else OPERATOR_AS_REPORTER

    @property
    def description(self) -> str:
        return f"the token {self.token.name}" if self.token else "the operator"

    @property
    def access(self) -> Access:
        author = Author(f"token {self.token.name}", self.token.person) if self.token else Author("API")
        return Access(self.description, self.scope, author=author)


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", coerce_numbers_to_str=True)


class Dated(Body):
    age_ms: int = Field(0, ge=0, le=LONGEST, description="How long ago this happened, for a report that was held up.")


class OriginBody(Body):
    channel: Name | None = None
    to: Name | None = None
    account_id: Name | None = None
    thread_id: Name | None = None


class Placed(Body):
    to: Name | None = Field(None, description="An address, such as `telegram:111`.")
    requester_origin: OriginBody | None = None
    requester_session_key: Name | None = None
    requested_by: Name | None = Field(None, description="A person's name. By default the token's, or the owner.")


async def reported_task(tx: Tx, caller: Caller, name: str) -> Task:
    """Find the task that a report is about. If it was lost and then continued, that is its continuation."""
    return await creation.continuation(tx, await lookup.find(tx, name, caller.scope, to_change=True))


async def requester_of(tx: Tx, caller: Caller, body: Placed, key: str | None) -> Requester:
    origin, requester, session_key = _origin(body), body.requested_by, body.requester_session_key
    if caller.token:
        # Before the names are checked, so that an error cannot tell a token who else is known.
        origin = await tokens.confine(tx, caller.token, origin, session_key and tx.people.stored_key(session_key))
        own_name = tx.people.name_of(caller.token.person)
        if requester not in (None, own_name):
            raise Forbidden(f"This token reports only for {own_name}.")
        requester = own_name
        await quotas.require_room_for_text(tx, caller.creator)
    return Requester(
        origin=origin,
        session_key=tx.people.checked_key(session_key) if session_key else None,
        person_id=tx.people.require(requester).id if requester else None,
        created_by=caller.creator,
        idempotency_key=key,
    )


def _origin(body: Placed) -> Origin:
    if body.to and body.requester_origin:
        raise Invalid("Give `to` or `requesterOrigin`, not both.")
    try:
        if parts := body.requester_origin:
            return Origin.of(parts.channel, parts.to, parts.account_id, parts.thread_id)
        return Origin.parse(body.to) if body.to else Origin()
    except AddressError as error:
        raise Invalid(str(error)) from None
