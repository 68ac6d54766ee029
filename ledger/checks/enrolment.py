"""Find or make the check that a reported task is a run of."""

from dataclasses import replace
from typing import Any

from ledger.checks import definitions, records
from ledger.checks.records import Check
from ledger.errors import Ambiguous, Forbidden
from ledger.people import tokens
from ledger.people.tokens import ReporterToken
from ledger.tasks.creation import NewTask
from ledger.tasks.records import OPERATOR, NotifyPolicy
from ledger.timing import MINUTE, SECOND
from ledger.transaction import Tx
from taskbell_client.text import one_line


async def by_name(
    tx: Tx, new: NewTask, name: str, expect_every: int | None = None, token: ReporterToken | None = None
) -> NewTask:
    """Make a task a run of the requester's check of that name, which is added if there is none."""
    requester, name = new.requester, tx.scrub(name)
    is_operators = requester.created_by == OPERATOR
    check = await records.with_name(tx, requester.person_id or tx.people.owner, name)
    if check is None and is_operators and requester.person_id is None:
        check = await _of_any_person(tx, name)
    if check and token:  # An alert quotes the run, so a token reaches only the checks of chats that it may report to.
        await tokens.confine(tx, token, check.origin, check.requester_session_key)
    if check is None:
        check = await definitions.add(tx, name, requester, is_automatic=True, **_interval(expect_every))
    elif check.job_id and not is_operators:
        raise Forbidden("That check follows a cron job, so a token cannot report to it.")
    elif (is_operators or check.is_automatic) and not check.job_id:
        is_moved = is_operators and check.is_automatic and requester.names_a_place
        moved = replace(requester, person_id=check.requested_by) if is_moved else None
        check = await definitions.edit(tx, check, moved, **_interval(expect_every))
    if is_operators and not requester.names_a_place:
        requester = replace(check.as_requester(OPERATOR), idempotency_key=requester.idempotency_key)
    policy = new.notify_policy or NotifyPolicy.SILENT
    return replace(
        new, requester=requester, check_id=check.check_id, label=new.label or check.name, notify_policy=policy
    )


async def by_label(
    tx: Tx, new: NewTask, *, only_failures: bool, expect_every: int | None, token: ReporterToken | None = None
) -> NewTask:
    """Make a task a run of the check of its label. An `expect_every` of 0 ends the schedule, and None leaves it.

    A person's tokens share their labels, so that one can be replaced. They cannot reach the operator's.
    """
    is_recurring = only_failures or bool(expect_every)
    if not (is_recurring or new.lease or expect_every == 0):
        return new
    requester, parent = new.requester, new.flow or new.parent
    person_id = requester.person_id or (parent.requested_by if parent else tx.people.owner)
    label = one_line(tx.scrub(new.label or ""), 200) or one_line(tx.scrub(new.task[:2000]), 200)
    series = f"{requester.created_by.partition(':')[0]} {new.source_id or label}"
    check = await records.of_series(tx, person_id, series)
    if check and token and check.is_automatic and not is_recurring:  # It stays in the chat of another token's run.
        try:
            await tokens.confine(tx, token, check.origin, check.requester_session_key)
        except Forbidden:
            return new
    requester = replace(requester, person_id=person_id)
    if check is None and is_recurring and label:
        name = await definitions.free_name(tx, person_id, label)
        check = await definitions.add(tx, name, requester, series=series, is_automatic=True, **_interval(expect_every))
    elif check and (is_recurring or expect_every == 0):
        # Until someone edits the check, it goes where its latest run says.
        moved = requester if is_recurring and check.is_automatic else None
        has_changed = expect_every is not None and (expect_every and max(expect_every, SECOND)) != (check.every or 0)
        check = await definitions.edit(tx, check, moved, **_interval(expect_every if has_changed else None))
    if check is None:
        return new
    return replace(
        new, check_id=check.check_id, notify_policy=NotifyPolicy.SILENT if only_failures else new.notify_policy
    )


def _interval(expect_every: int | None) -> dict[str, Any]:
    """Give the settings that `--expect-every` stands for."""
    if not expect_every:
        return {} if expect_every is None else {"every": None, "max_run": None}
    # With a little margin, or an hourly job that is expected every hour would race its own alert.
    every, margin = max(expect_every, SECOND), min(expect_every // 10, MINUTE)
    return {"every": every, "cron": None, "grace": margin, "max_run": every + margin}


async def _of_any_person(tx: Tx, name: str) -> Check | None:
    found = await records.select(tx, "slug = :slug LIMIT 2", slug=records.slug_of(name))
    if len(found) > 1:
        raise Ambiguous(f"Several people have a check named {name}. Say whose, with --for.", [])
    return next(iter(found), None)
