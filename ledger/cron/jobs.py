"""The definitions of cron jobs."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from itertools import chain, count
from typing import Any

from ledger import nodes
from ledger.addresses import Origin
from ledger.cron import job_checks
from ledger.cron.schedule import Schedule
from ledger.directory import People
from ledger.errors import Conflict, Invalid, NotFound
from ledger.flows.environment import shown
from ledger.people import history
from ledger.store.base import Row
from ledger.tasks import records as tasks
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE
from ledger.transaction import Tx
from taskbell_client.text import one_line

_ID_PREFIX = "u"


class PayloadKind(StrEnum):
    COMMAND = "command"
    JOB = "job"
    FLOW = "flow"
    MESSAGE = "message"
    SYSTEM_EVENT = "system_event"


class Source(StrEnum):
    """What made a cron job."""

    COMMAND_LINE = "command_line"
    SETTINGS = "settings"
    REMINDER = "reminder"


@dataclass(frozen=True)
class Payload:
    """What to run: a shell line, a job's name, a step file's path, an agent's prompt or an event's text."""

    kind: PayloadKind
    value: str
    cwd: str
    arguments: dict[str, str] = field(default_factory=dict)
    timeout: int | None = None
    node: str = ""  # Where a shell line or a step file was entered, and therefore runs.
    source: Source = Source.COMMAND_LINE


@dataclass(frozen=True)
class CronJob:
    name: str
    schedule: Schedule
    payload: Payload
    requested_by: str
    grace: int
    origin: Origin = field(default_factory=Origin)
    failure_to: Origin | None = None
    session_target: str = "main"
    announce: bool = False
    enabled: bool = True
    job_id: str = ""
    next_run_at: int | None = None

    @property
    def is_reminder(self) -> bool:
        return self.payload.source is Source.REMINDER

    @property
    def named_job(self) -> str | None:
        return self.payload.value if self.payload.kind is PayloadKind.JOB else None

    def requester_among(self, people: People) -> str:
        """Return the job's requester, or the owner if that person has been removed."""
        return self.requested_by if people.with_id(self.requested_by) else people.owner

    def to_json(self, tx: Tx) -> dict[str, Any]:
        schedule, payload = self.schedule, self.payload
        values = {
            "id": self.job_id,
            "name": self.name,
            "enabled": self.enabled,
            "nextRunAt": self.next_run_at,
            "cron": schedule.cron,
            "everyMs": schedule.every,
            "at": None if schedule.cron or schedule.every else schedule.start,
            "tz": schedule.tz or None,
            "kind": payload.kind,
            "runs": tx.scrub(payload.value),
            "source": payload.source,
            "cwd": payload.cwd or None,
            "node": payload.node or None,
            "args": {name: tx.scrub(value) for name, value in shown(payload.arguments).items()} or None,
            "timeoutMs": payload.timeout,
            "graceMs": self.grace,
            "session": self.session_target,
            "requestedBy": tx.people.public_id(self.requested_by),
            "announce": self.announce,
            "to": str(self.origin) or None,
            "failureTo": self.failure_to and str(self.failure_to),
        }
        return {name: value for name, value in values.items() if value is not None}


def _from_row(row: Row) -> CronJob:
    payload = json.loads(row["payload"])
    source = Source(payload.get("source", Source.COMMAND_LINE))
    return CronJob(
        name=row["name"],
        schedule=Schedule(**json.loads(row["schedule"])),
        payload=Payload(**payload | {"kind": PayloadKind(payload["kind"]), "source": source}),
        requested_by=row["requested_by"],
        grace=row["grace_ms"],
        origin=tasks.origin_in(row),
        failure_to=row["failure_to"] and Origin.parse(row["failure_to"]),
        session_target=row["session_target"],
        announce=bool(row["announce"]),
        enabled=bool(row["enabled"]),
        job_id=row["job_id"],
        next_run_at=row["next_run_at"],
    )


async def select(tx: Tx, condition: str, /, **params: Any) -> list[CronJob]:
    return [_from_row(row) for row in await tx.rows(f"SELECT * FROM cron_jobs WHERE {condition}", **params)]


async def by_name(tx: Tx) -> list[CronJob]:
    return await select(tx, "TRUE ORDER BY name")


async def unspent_ids(tx: Tx, is_wanted: Callable[[CronJob], bool]) -> list[str]:
    """List the jobs that will run again, the soonest first, and then the paused.

    `is_wanted` is asked about one job for each requester and pair of addresses, and answers for all that share them.
    """
    rows = await tx.rows(
        """SELECT job_id, requested_by, origin_channel, origin_to, origin_account_id, origin_thread_id, failure_to
           FROM cron_jobs WHERE next_run_at IS NOT NULL OR NOT enabled
           ORDER BY NOT enabled, coalesce(next_run_at, 0), name"""
    )
    destinations = {row[0]: tuple(row)[1:] for row in rows}
    samples = {destination: job_id for job_id, destination in destinations.items()}
    wanted = {job.job_id for job in await with_ids(tx, list(samples.values())) if is_wanted(job)}
    return [job_id for job_id, destination in destinations.items() if samples[destination] in wanted]


async def with_ids(tx: Tx, ids: list[str]) -> list[CronJob]:
    """Return the jobs in the order of their ids in the list."""
    found = {job.job_id: job for job in await select(tx, "job_id IN :ids", ids=ids)}
    return [found[job_id] for job_id in ids]


async def with_id(tx: Tx, job_id: str | None) -> CronJob | None:
    return next(iter(await select(tx, "job_id = :id", id=job_id)), None)


async def find(tx: Tx, lookup: str) -> CronJob:
    lookup = one_line(tx.scrub(lookup), 200)
    if job := await with_id(tx, lookup.casefold()) or await with_id(tx, await _id_named(tx, lookup)):
        return job
    raise NotFound(f"There is no cron job {lookup}. `taskbell cron list` shows them.")


async def _id_named(tx: Tx, name: str) -> str | None:
    """Find a job's id by its name. Case is folded here, since the two stores fold it differently."""
    job_id: str | None = await tx.value("SELECT job_id FROM cron_jobs WHERE name_key = :key", key=name.casefold())
    return job_id


async def free_name(tx: Tx, name: str) -> str:
    """Number a name that another cron job has."""
    name = one_line(tx.scrub(name), 80)
    numbered = "SELECT name_key FROM cron_jobs WHERE name_key >= :key AND name_key < :past"
    taken = set(await tx.column(numbered, key=name.casefold(), past=f"{name.casefold()} )"))
    candidates = chain([name], (f"{name} ({number})" for number in count(2)))
    return next(candidate for candidate in candidates if candidate.casefold() not in taken)


async def save(tx: Tx, job: CronJob) -> CronJob:
    """Add a job, or store a change. A schedule that is new, changed or switched on counts from now."""
    job = replace(job, name=one_line(tx.scrub(job.name), 200))
    if not job.name:
        raise Invalid("A cron job needs a name.")
    if await _id_named(tx, job.name) not in (None, job.job_id):
        raise Conflict(f"There is already a cron job named {job.name}. Change it with `taskbell cron edit`.")
    before = await with_id(tx, job.job_id)
    if before is None or job.schedule != before.schedule or job.enabled > before.enabled:
        job.schedule.check(tx.now)
        next_run_at = job.schedule.next_after(tx.now)
    else:
        next_run_at = before.next_run_at
    values = {
        "name": job.name,
        "name_key": job.name.casefold(),
        "schedule": json.dumps(asdict(job.schedule)),
        "payload": json.dumps(asdict(job.payload)),
        "requested_by": job.requested_by,
        "grace_ms": job.grace,
        "failure_to": job.failure_to and str(job.failure_to),
        "session_target": job.session_target,
        "announce": job.announce,
        "enabled": job.enabled,
        "next_run_at": next_run_at if job.enabled else None,
        **tasks.origin_columns(job.origin),
    }
    row = await tx.update("cron_jobs", {"job_id": job.job_id}, **values)
    while row is None:
        row = await tx.insert_new("cron_jobs", job_id=tasks.new_id(_ID_PREFIX), created_at=tx.now, **values)
    job = _from_row(row)
    if job.is_reminder:
        return job
    await job_checks.update(
        tx,
        job.job_id,
        job.name,
        Requester(origin=job.failure_to or job.origin, person_id=job.requested_by, created_by=SERVICE),
        tz=job.schedule.tz or "UTC",
        named_job=job.named_job,
        enabled=job.enabled,
    )
    return job


async def switch(tx: Tx, job: CronJob, author: history.Author, *, enabled: bool) -> CronJob:
    """Pause or resume a job."""
    if job.enabled != enabled:
        action = history.Action.RESUME if enabled else history.Action.PAUSE
        await history.record(tx, action, author, job.name, ref=job.job_id, job=job.named_job or job.name)
    return await save(tx, replace(job, enabled=enabled))


async def remove(tx: Tx, job: CronJob) -> None:
    await tx.run("DELETE FROM cron_jobs WHERE job_id = :id", id=job.job_id)


async def next_due_at(tx: Tx) -> int | None:
    at: int | None = await tx.value("SELECT min(next_run_at) FROM cron_jobs WHERE next_run_at IS NOT NULL")
    return at


async def due(tx: Tx) -> list[CronJob]:
    return await select(tx, "next_run_at <= :now ORDER BY next_run_at")


async def due_here(tx: Tx, is_scheduler: bool) -> list[CronJob]:
    """Return the due jobs to fire here: those whose files are here and, on the scheduler, the rest."""
    found = await due(tx)
    others = await nodes.other_nodes(tx) if found else []
    return [job for job in found if job.payload.node not in others and (is_scheduler or job.payload.node == tx.node)]
