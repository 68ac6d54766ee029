"""Find, show, acknowledge and mute checks, within the caller's rights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bot.operations.access import Access, Actor
from ledger.checks import deadlines, listing, owners, reasons, recipients, records, responses
from ledger.checks.records import Check, State
from ledger.cron import runs as cron_runs
from ledger.cron.jobs import CronJob, PayloadKind
from ledger.directory import board_key
from ledger.errors import Ambiguous, Forbidden, NotFound
from ledger.people import chat_moves
from ledger.tasks.lookup import EVERYTHING, Scope
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.text import one_line


@dataclass(frozen=True)
class CheckView:
    """A check as it stands now, with the cron job that has its schedule."""

    check: Check
    job: CronJob | None
    state: State
    reason: str
    command: str

    @property
    def schedule(self) -> str:
        return str(self.job.schedule) if self.job else self.check.schedule

    @property
    def due_at(self) -> int | None:
        return self.job.next_run_at if self.job else self.check.expected_at

    def to_json(self, tx: Tx, base_url: str) -> dict[str, Any]:
        check, people = self.check, tx.people
        return {
            "id": check.check_id,
            "name": tx.scrub(check.name),
            "state": self.state,
            "reason": self.reason,
            "pingUrl": None if self.job else f"{base_url}/ping/{check.uuid}",
            **({"unconfirmed": True} if check.unconfirmed else {}),
            "lastRunAt": check.last_run_at,
            "lastGoodAt": check.last_good_at,
            "dueAt": self.due_at,
            "downAt": check.down_since,
            "acknowledged": check.acknowledged_by is not None,
            "acknowledgedBy": check.acknowledged_by,
            "muted": check.is_muted(tx.now),
            "mutedBy": check.muted_by,
            "muteEndsAt": check.muted_until,
            "everyMs": self.job.schedule.every if self.job else check.every,
            "cron": self.job.schedule.cron if self.job else check.cron,
            "tz": check.tz,
            "graceMs": check.grace if check.has_schedule else None,
            "maxRunMs": check.max_run,
            "afterFailures": check.after_failures,
            "remindEveryMs": check.remind_every or None,
            "escalate": [
                {"afterMs": step.after, "to": recipients.shown(people, step.recipient)} for step in check.escalations
            ],
            "to": str(check.origin) or None,
            "requestedBy": people.name_of(check.requested_by),
            "owners": list(map(people.name_of, check.owners)),
            "cronJobId": check.job_id,
            "command": self.command or None,
            "usualMs": deadlines.usual_duration(check),
            "failingHosts": sorted(name for name, host in check.hosts.items() if name and host.failures),
            "runs": [
                {
                    "taskId": run.task_id,
                    "status": run.status,
                    "endedAt": run.ended_at,
                    "durationMs": run.duration,
                    "reason": tx.scrub(run.reason),
                }
                for run in reversed(check.runs)
            ],
        }


async def views_of(tx: Tx, found: Sequence[Check]) -> list[CheckView]:
    jobs = await cron_runs.jobs_with_ids(tx, [check.job_id for check in found if check.job_id])
    return [_view(tx, check, jobs.get(check.job_id or "")) for check in found]


def _view(tx: Tx, check: Check, job: CronJob | None) -> CheckView:
    command = check.command
    if job:
        kind = "" if job.payload.kind is PayloadKind.COMMAND else f"{job.payload.kind.replace('_', ' ')}: "
        command = kind + job.payload.value
    return CheckView(check, job, check.state(tx.now), tx.scrub(reasons.of_state(check, tx.now)), tx.scrub(command))


def scope_of(actor: Actor) -> Scope:
    """The checks that a chat lists as its own."""
    return listing.of_chat(actor.session_key, actor.person_id if actor.place.is_direct else None)


async def find(tx: Tx, access: Access, lookup: str) -> Check:
    """Find a check by its name or id. In a DM, operators also reach every other, and owners theirs."""
    actor, lookup = access.actor, tx.scrub(lookup)
    found = await listing.matching(tx, lookup, scope_of(actor) if actor else EVERYTHING)
    if not found and actor:
        found = [check for check in await listing.matching(tx, lookup) if await _reaches(tx, actor, check)]
    if not found:
        how = "/tasks checks" if actor else "`taskbell checks list`"
        raise NotFound(f"There is no check {one_line(lookup, 80)}. {how} shows them.")
    if len(found) > 1:
        listed = "; ".join(f"{check.check_id} ({tx.people.name_of(check.requested_by)})" for check in found)
        message = f"Several people have a check named {found[0].name}. Give one id: {listed}."
        raise Ambiguous(message, [check.check_id for check in found])
    return found[0]


async def acknowledge(tx: Tx, access: Access, check: Check) -> str:
    await require_rights(tx, access, check, "acknowledge")
    if check.acknowledged_by:
        return f"{check.name} was already acknowledged by {check.acknowledged_by}."
    check = await responses.acknowledge(tx, check, access.author)
    return f"{check.name} is acknowledged by {check.acknowledged_by}. The next message will be its recovery."


async def mute(tx: Tx, access: Access, check: Check, duration: int | None = None) -> str:
    await require_rights(tx, access, check, "mute")
    duration = responses.USUAL_MUTE if duration is None else duration
    check = await responses.mute(tx, check, access.author, duration)
    return f"{check.name} is muted for {spell_duration(duration)}, until {check.written(tx.now + duration)}."


async def unmute(tx: Tx, access: Access, check: Check) -> str:
    await require_rights(tx, access, check, "unmute")
    check = await responses.unmute(tx, check, access.author)
    return f"{check.name} is no longer muted.{'' if check.down_since is None else ' It is still down.'}"


async def may_respond(tx: Tx, actor: Actor, check: Check) -> bool:
    is_theirs = actor.person_id in (check.requested_by, *owners.of_check(tx, check))
    return actor.operator or is_theirs or await _was_escalated_to(tx, actor, check)


async def require_rights(tx: Tx, access: Access, check: Check, doing: str) -> None:
    if access.actor and not await may_respond(tx, access.actor, check):
        whose = tx.people.name_of(check.requested_by)
        raise Forbidden(f"Only {whose}, its owners, operators and those it was escalated to can {doing} {check.name}.")


async def in_reach(tx: Tx, actor: Actor, check_ids: Sequence[str]) -> list[Check]:
    found = [await records.get(tx, check_id) for check_id in check_ids]
    here = await listing.ids_in(tx, scope_of(actor))
    return [check for check in found if check.check_id in here or await _reaches(tx, actor, check)]


async def _reaches(tx: Tx, actor: Actor, check: Check) -> bool:
    """Whether a check that is not the chat's own can be named there. Its alert may have been rerouted or pruned."""
    if actor.place.is_direct:
        return await may_respond(tx, actor, check)
    return board_key(check.requester_session_key) == actor.session_key or await _was_escalated_to(tx, actor, check)


async def _was_escalated_to(tx: Tx, actor: Actor, check: Check) -> bool:
    """Whether a check has alerted this person, or this chat while they are under [people]."""
    for recipient in filter(None, check.alerted):
        if person_id := recipients.person_of(recipient):
            if person_id == actor.person_id:
                return True
        elif actor.is_listed:
            place = (await chat_moves.current_origin(tx, recipients.origin_of(recipient))).as_address()
            if place.chat in (chat.chat for chat in (actor.place, *actor.also_in)):
                return True
    return False
