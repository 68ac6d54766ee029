"""The record of one piece of recurring work. It is one row, so that a good run costs one buffered write."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from operator import itemgetter
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from ledger.addresses import Origin
from ledger.errors import NotFound
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from ledger.timing import DAY, SECOND, spell_duration
from ledger.transaction import KeyedRead, Tx

KEPT_RUNS = 30
# The kinds of key that an operation may expect: see `transaction.expects`.
CHECK_ID, UUID, SLUG, SERIES = "check id", "check uuid", "check slug", "check series"
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_first_value = json.JSONDecoder().raw_decode


class State(StrEnum):
    """How a check stands, in the order in which lists show them."""

    DOWN = "down"
    LATE = "late"
    RUNNING = "running"
    UP = "up"
    NEW = "new"


class Run(NamedTuple):
    """A run that has ended. It stays with its check after its task is gone."""

    task_id: str
    status: str
    ended_at: int
    duration: int
    reason: str

    @property
    def has_failed(self) -> bool:
        return Status(self.status).is_failure


class Runs(tuple[Run, ...]):
    """A check's latest runs, oldest first. They keep their JSON, since writing it all again would slow every ping."""

    stored: str

    def __new__(cls, runs: Iterable[Run] = (), stored: str | None = None) -> Self:
        self = super().__new__(cls, runs)
        self.stored = stored or _to_json(self)
        return self

    def followed_by(self, run: Run) -> "Runs":
        runs = (*self[1 - KEPT_RUNS :], run)
        if len(self) != KEPT_RUNS:
            return Runs(runs)
        _, first_ends_at = _first_value(self.stored, 1)
        return Runs(runs, f"[{self.stored[first_ends_at + 1 : -1].lstrip()},{_to_json(run)}]")


class Host(NamedTuple):
    """What one machine has reported."""

    runs: int
    last_run_at: int
    failures: int  # In a row.
    is_ephemeral: bool
    reason: str  # Of its latest failure.


class Escalation(NamedTuple):
    after: int
    recipient: str  # As `recipients` stores one.

    @property
    def key(self) -> str:
        return f"{self.after} {self.recipient}"


class Check(NamedTuple):
    check_id: str
    uuid: str
    name: str
    slug: str
    requested_by: str
    requester_session_key: str
    created_by: str
    created_at: int
    origin: Origin
    series: str | None = None  # Finds it for the runs that name no check, but ask for `only_failures`.
    job_id: str | None = None  # The cron job whose runs it follows. That job has the schedule.
    named_job: str | None = None  # The job from the settings that this cron job runs.
    is_automatic: bool = False  # A run made it, and nobody has edited it.
    unconfirmed: bool = False  # Its UUID came back with a backup, and may have been replaced since that was made.
    command: str = ""

    every: int | None = None
    cron: str | None = None
    tz: str = "UTC"
    grace: int = 0
    max_run: int | None = None
    after_failures: int = 1
    remind_every: int = DAY  # 0 for never.
    escalations: tuple[Escalation, ...] = ()
    owners: tuple[str, ...] = ()  # References to people and groups.

    runs: Runs = Runs()
    hosts: Mapping[str, Host] = {}
    open_runs: int = 0
    last_run_at: int | None = None
    last_good_at: int | None = None
    expected_at: int | None = None  # When the next run is due, before the grace.
    is_spooled: bool = False  # Its reporter keeps what it cannot send, so downtime loses none of its runs.
    back_at: int = 0  # When the service last came back from downtime that may have held up one of its runs.
    excused: tuple[str, ...] = ()  # The open runs whose ends may have been lost, so that having none is no fault.
    slow_told_to: int = 0  # Runs that began up to this time have been reported as slow.
    paused_at: int | None = None  # Since when the flow of its cron job's run has waited for a person or its turn.
    paused_for: int = 0  # How long that run had waited before.

    missed: str | None = None  # Why it is down for want of a run.
    hung_task_id: str | None = None
    hung: str | None = None  # Why that run counts as too long.
    down_since: int | None = None
    alerted: tuple[str, ...] = ()  # The recipients who know that it is down.
    escalated: tuple[str, ...] = ()  # The keys of the escalations that have been made.
    first_told_at: int | None = None
    last_told_at: int | None = None
    acknowledged_by: str | None = None  # As it is shown.
    muted_by: str | None = None
    muted_until: int | None = None
    wake_at: int | None = None  # Never later than the next thing that time alone can bring about.

    @property
    def has_schedule(self) -> bool:
        return bool(self.every or self.cron)

    @property
    def schedule(self) -> str:
        """Its own schedule in words, or nothing."""
        return f"{self.cron} ({self.tz})" if self.cron else f"every {spell_duration(self.every)}" if self.every else ""

    def state(self, now: int) -> State:
        if self.down_since is not None:
            return State.DOWN
        if self.open_runs:
            return State.RUNNING
        if self.expected_at is not None and self.expected_at < now:
            return State.LATE
        return State.NEW if self.last_run_at is None else State.UP

    def is_muted(self, now: int) -> bool:
        return self.muted_until is not None and self.muted_until > now

    def written(self, instant: int) -> str:
        """Write a time in the check's zone."""
        return datetime.fromtimestamp(instant / SECOND, ZoneInfo(self.tz)).strftime("%a %Y-%m-%d %H:%M %Z")

    def as_requester(self, created_by: str) -> Requester:
        """Ask for a run in the name of the check's person, on the board of its chat."""
        return Requester(
            origin=self.origin,
            session_key=self.requester_session_key,
            person_id=self.requested_by,
            created_by=created_by,
        )


# `Check.state`, in SQL.
STATE_IN_SQL = """CASE WHEN down_since IS NOT NULL THEN 'down' WHEN open_runs > 0 THEN 'running'
    WHEN expected_at < :now THEN 'late' WHEN last_run_at IS NULL THEN 'new' ELSE 'up' END"""
_AS_JSON = ("escalations", "owners", "runs", "hosts", "alerted", "escalated", "excused")
_BETWEEN_WORDS = re.compile(r"[()\[\],:]|(?<!\S)[-&/](?!\S)")
_in_order = itemgetter(*Check._fields)


def slug_of(name: str) -> str:
    """Give the form by which names are compared. As Healthchecks has it, `Backup: db (EU)` is `backup-db-eu`."""
    return "-".join(_BETWEEN_WORDS.sub(" ", name.casefold()).split() or name.split())


def from_row(row: Row) -> Check:
    """Decode a check.

    Every ping decodes a row, so its columns are not searched for by name, and its JSON is parsed in one call.
    """
    values = dict(zip(row.keys(), row, strict=True))
    values.update(zip(_AS_JSON, json.loads(f"[{','.join([values[name] for name in _AS_JSON])}]"), strict=True))
    values["escalations"] = tuple(map(Escalation._make, values["escalations"]))
    values["runs"] = Runs(map(Run._make, values["runs"]), row["runs"])
    values["hosts"] = {name: Host._make(host) for name, host in values["hosts"].items()}
    for name in ("owners", "alerted", "escalated", "excused"):
        values[name] = tuple(values[name])
    for name in ("is_automatic", "is_spooled", "unconfirmed"):
        values[name] = bool(values[name])
    values["origin"] = tasks.origin_in(row)
    return Check._make(_in_order(values))


def _columns(values: dict[str, Any]) -> dict[str, Any]:
    if "origin" in values:
        values |= tasks.origin_columns(values.pop("origin"))
    for name in values.keys() & _AS_JSON:
        values[name] = values[name].stored if name == "runs" else _to_json(values[name])
    return values


def _note(tx: Tx, row: Row) -> str:
    """Cache a row that was found by another key, unless the batch has a later version of it."""
    check_id: str = row["check_id"]
    if check_id not in tx.batch.cache("checks", (_BY_ID, None)):
        tx.remember(_BY_ID, check_id, from_row(row))
    return check_id


_BY_ID: KeyedRead[Check] = KeyedRead("checks", "check_id", CHECK_ID, lambda _, row: from_row(row))
_ID_BY_UUID = KeyedRead("checks", "uuid", UUID, _note)
_ID_BY_SLUG = KeyedRead("checks", "slug", SLUG, _note, condition="requested_by = :among")
_ID_BY_SERIES = KeyedRead("checks", "series", SERIES, _note, condition="requested_by = :among")


async def with_id(tx: Tx, check_id: str | None) -> Check | None:
    return await tx.fetch(_BY_ID, check_id) if check_id else None


async def get(tx: Tx, check_id: str) -> Check:
    if check := await with_id(tx, check_id):
        return check
    raise NotFound("That check has been removed.")


async def with_uuid(tx: Tx, uuid: str) -> Check | None:
    return await with_id(tx, await tx.fetch(_ID_BY_UUID, uuid))


async def with_name(tx: Tx, person_id: str, name: str) -> Check | None:
    """Find one of a person's checks by its name or slug."""
    return await with_id(tx, await tx.fetch(_ID_BY_SLUG, slug_of(name), among=person_id))


async def of_series(tx: Tx, person_id: str, series: str) -> Check | None:
    return await with_id(tx, await tx.fetch(_ID_BY_SERIES, series, among=person_id))


async def of_job(tx: Tx, job_id: str) -> Check | None:
    return next(iter(await select(tx, "job_id = :id", id=job_id)), None)


async def select(tx: Tx, condition: str, /, **params: Any) -> list[Check]:
    rows = await tx.rows(f"SELECT * FROM checks WHERE {condition}", **params)
    return [await get(tx, check_id) for check_id in [_note(tx, row) for row in rows]]


async def insert(tx: Tx, check: Check) -> Check:
    return from_row(await tx.insert("checks", **_columns(check._asdict())))


async def save(tx: Tx, check: Check) -> Check:
    """Store what has changed. Unless that is one of its keys, it is written with the batch's other rows."""
    before = await get(tx, check.check_id)
    changes = {name: new for name, old, new in zip(Check._fields, before, check, strict=True) if old != new}
    if changes.keys() & {"uuid", "slug", "series", "requested_by"}:
        await tx.update("checks", {"check_id": check.check_id}, **_columns(changes))
    elif changes:
        tx.batch.put("checks", ("check_id", check.check_id), _columns(changes), is_new=False)
    tx.remember(_BY_ID, check.check_id, check)
    return check
