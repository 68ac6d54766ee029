"""Turn the pings of Healthchecks' API into the runs of a check."""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from ledger.checks import definitions, incidents, records
from ledger.checks.records import Check
from ledger.errors import NotFound, TooMany
from ledger.inlets import ping_keys, ping_logs
from ledger.people import quotas
from ledger.tasks import creation, transitions
from ledger.tasks import records as tasks
from ledger.tasks.creation import NewTask
from ledger.tasks.outcomes import Outcome
from ledger.tasks.ownership import Requester
from ledger.tasks.records import NotifyPolicy, Status, Task
from ledger.timing import DAY, HOUR, SECOND
from ledger.transaction import Tx, expects

MAX_OPEN_RUNS = 1000
_CREATOR_PREFIX = "token:ping/"  # As a token's, their tasks have a quota. No token's name has a slash.
_IS_PINGED = f"substr(created_by, 1, {len(_CREATOR_PREFIX)}) = '{_CREATOR_PREFIX}'"
_HAS_RID = "coalesce(run_id, '') = :rid"  # So written, it cannot use the index of run ids, which has ended runs too.
_REPEATS_WITHIN = 30 * SECOND
_OVERTAKEN = Outcome(Status.CANCELLED, error="Its end was never reported, and a later run has taken its place.")


class Signal(Enum):
    START = auto()
    LOG = auto()
    END = auto()


class Target(NamedTuple):
    secret: str  # A check's UUID, or with `slug` a ping key.
    slug: str | None = None
    may_create: bool = False


class Ping(NamedTuple):
    signal: Signal
    rid: str | None = None  # Pairs an end with its start.
    log: str = ""  # Scrubbed.
    outcome: Outcome = Outcome(Status.SUCCEEDED)


async def admit(tx: Tx, target: Target) -> str:
    """Name who pings, as its tasks are marked. Refuse a secret that is unknown, or has used up its storage."""
    if target.slug is None:
        creator = _creator((await _with_uuid(tx, target.secret)).check_id)
    else:
        creator = _creator((await _key(tx, target.secret)).digest)
    await quotas.require_room_for_text(tx, creator)
    return creator


def _keys(target: Target, ping: Ping) -> list[tuple[str, str]]:
    return [*tasks.expect_new(), (records.SLUG, target.slug) if target.slug else (records.UUID, target.secret)]


@expects(_keys)
async def record(tx: Tx, target: Target, ping: Ping) -> bool:
    """Apply a ping. Return whether it created its check."""
    check, creator, is_new = await _resolve(tx, target)
    task = await _run_of(tx, check, creator, ping.rid)
    if ping.signal is Signal.LOG:
        await _log(tx, check, creator, task, ping)
    elif not (task and _is_repeat(tx, check, task, ping)):
        await (_start if ping.signal is Signal.START else _end)(tx, check, creator, task, ping)
    return is_new


def _creator(mark: str) -> str:
    return f"{_CREATOR_PREFIX}{mark[:12]}"


def is_pinged(task: Task) -> bool:
    """Whether a ping made this task. A ping never ends a run that `taskbell run` reports."""
    return task.created_by.startswith(_CREATOR_PREFIX)


def _unknown() -> NotFound:
    return NotFound("There is no such check.")


async def _with_uuid(tx: Tx, uuid: str) -> Check:
    if (check := await records.with_uuid(tx, uuid)) and not (check.job_id or check.unconfirmed):
        return check
    raise _unknown()


async def _key(tx: Tx, secret: str) -> ping_keys.PingKey:
    if key := await ping_keys.identify(tx, secret):
        return key
    raise _unknown()


async def _resolve(tx: Tx, target: Target) -> tuple[Check, str, bool]:
    if target.slug is None:
        check = await _with_uuid(tx, target.secret)
        return check, _creator(check.check_id), False
    key = await _key(tx, target.secret)
    creator, named = _creator(key.digest), await records.with_name(tx, key.person, target.slug)
    if named and key.reaches(named) and not named.job_id:
        return named, creator, False
    if named or not target.may_create:
        raise _unknown()
    requester = Requester(origin=key.origin, person_id=key.person, created_by=creator)
    return await definitions.add(tx, target.slug, requester, is_automatic=True, every=DAY, grace=HOUR), creator, True


async def _latest_open_run(tx: Tx, check: Check, only: str = "TRUE", **params: object) -> Task | None:
    latest = f"{incidents.OPEN_RUN} AND {_IS_PINGED} AND {only} ORDER BY created_at DESC, seq DESC LIMIT 1"
    return next(iter(await tasks.select(tx, latest, check_id=check.check_id, **params)), None)


def _run_key(check: Check, rid: str | None) -> str | None:
    return rid and f"{check.check_id} {rid}"


async def _run_of(tx: Tx, check: Check, creator: str, rid: str | None) -> Task | None:
    """Find the run that a ping is about. With no `rid` that is the latest open one, of those with none if any."""
    if task := await creation.with_key(tx, creator, _run_key(check, rid)):
        return task
    if not check.open_runs:
        return None
    task = await _latest_open_run(tx, check, _HAS_RID, rid=rid or "")
    return task if task or rid else await _latest_open_run(tx, check)


def _is_repeat(tx: Tx, check: Check, task: Task, ping: Ping) -> bool:
    """Whether a ping repeats an earlier one.

    Clients send a ping again after a timeout. Only a recent one counts, since a script may keep one `rid`.
    """
    window = min(_REPEATS_WITHIN, (check.every or DAY) // 2)
    is_recent = tx.now - (task.ended_at or task.created_at) < window
    if ping.signal is Signal.START:
        return is_recent and task.run_id == ping.rid
    return is_recent and task.status is ping.outcome.status


async def _begin(tx: Tx, check: Check, creator: str, earlier: Task | None, ping: Ping) -> Task:
    if earlier and ping.rid:
        await tasks.update(tx, earlier, idempotency_key=None)
    requester = check.as_requester(creator)
    new = NewTask(
        check.name,
        replace(requester, idempotency_key=_run_key(check, ping.rid)) if ping.rid else requester,
        notify_policy=NotifyPolicy.SILENT,
        run_id=ping.rid,
        timeout=_longest_run(check) + tx.timing.unleased_timeout if ping.signal is Signal.START else None,
        check_id=check.check_id,
    )
    task = await creation.create(tx, new)
    if ping.signal is Signal.START:
        task = await transitions.start(tx, task)
    # As a command's, its log is shown as output. A run that is heard of only at its end has no start in its timeline.
    return await tasks.update(tx, task, is_command=True, started_at=tx.now)


async def _start(tx: Tx, check: Check, creator: str, earlier: Task | None, ping: Ping) -> None:
    if earlier and earlier.is_live and earlier.run_id == ping.rid:
        # Of runs that cannot be told apart the oldest stays, or a job that keeps starting would never be too long.
        for task in (await incidents.open_runs(tx, check, f"{_IS_PINGED} AND {_HAS_RID}", rid=ping.rid or ""))[1:]:
            await transitions.end(tx, task, _OVERTAKEN)
    elif check.open_runs >= MAX_OPEN_RUNS:
        raise TooMany(f"A check can have {MAX_OPEN_RUNS} runs open at once.", 60)
    await ping_logs.append(tx, await _begin(tx, check, creator, earlier, ping), ping.log)


async def _end(tx: Tx, check: Check, creator: str, task: Task | None, ping: Ping) -> None:
    if not (task and task.is_live):
        task = await _begin(tx, check, creator, task, ping)
    elif check.open_runs > 1:
        await _end_overtaken(tx, check, task)
    await transitions.end(tx, await ping_logs.append(tx, task, ping.log), ping.outcome)


async def _end_overtaken(tx: Tx, check: Check, ending: Task) -> None:
    """End the runs that cannot be told from this one, and those that were already too long when it began."""
    overtaken = await incidents.open_runs(
        tx,
        check,
        f"{_IS_PINGED} AND task_id <> :ending AND ({_HAS_RID} OR created_at < :hung_before)",
        ending=ending.task_id,
        rid=ending.run_id or "",
        hung_before=ending.created_at - _longest_run(check) if check.hung else 0,
    )
    if overtaken and check.hung:  # It stays down meanwhile, so that it is this run's result that decides.
        await records.save(tx, check._replace(missed=check.missed or check.hung))
    for task in overtaken:
        await transitions.end(tx, task, _OVERTAKEN)


def _longest_run(check: Check) -> int:
    return check.max_run or check.grace


async def _log(tx: Tx, check: Check, creator: str, task: Task | None, ping: Ping) -> None:
    """Keep the text with its run, or else with the latest, or else in a task that is no run of the check."""
    if not ping.log.strip():
        return
    if task is None and check.runs:
        task = await tx.fetch(tasks.BY_ID, check.runs[-1].task_id)
    if not (task and is_pinged(task)):
        new = NewTask(f"A log for {check.name}", check.as_requester(creator), notify_policy=NotifyPolicy.SILENT)
        task = await transitions.end(tx, await creation.create(tx, new), Outcome(Status.SUCCEEDED))
    await ping_logs.append(tx, task, ping.log)
