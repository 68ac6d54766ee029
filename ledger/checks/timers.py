"""Do what time alone brings about: missed and long runs, reminders, escalations and the end of a mute."""

from ledger.checks import alerts, deadlines, definitions, incidents, reasons, recipients, records
from ledger.checks.records import Check
from ledger.delivery import results
from ledger.tasks import transitions
from ledger.tasks.leases import BATCH
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status, Task
from ledger.timing import spell_duration
from ledger.transaction import Tx

_UNHEARD = Outcome(Status.CANCELLED, error=reasons.END_UNHEARD)


async def next_due_at(tx: Tx) -> int | None:
    wake_at = await tx.value("SELECT min(wake_at) FROM checks WHERE wake_at IS NOT NULL")
    return deadlines.earliest(wake_at, await alerts.next_send_at(tx))


async def run_due(tx: Tx) -> int:
    """Look at one batch of the checks that are due, and count them. After the last, send the alerts that are ready."""
    due = await records.select(tx, f"wake_at <= :now ORDER BY wake_at LIMIT {BATCH}")
    for check in due:
        if (forgotten_at := deadlines.forgotten_at(check)) and forgotten_at <= tx.now:
            await definitions.remove(tx, check)
        else:
            await _review(tx, check)
    if len(due) < BATCH:
        await alerts.send_waiting(tx)
    return len(due)


async def _review(tx: Tx, check: Check) -> Check:
    """Bring a check up to the present, and store it."""
    if check.excused:
        check = await _close_excused_runs(tx, check)
    running = await incidents.open_runs(tx, check)
    check = await with_hung_run(tx, check._replace(open_runs=len(running)), running)
    if (missed_at := deadlines.missed_at(check)) and missed_at <= tx.now:
        check = check._replace(missed=reasons.missed_run(check))
    for task in running:
        if (slow_at := deadlines.slow_at(check, task, tx.now)) and slow_at <= tx.now:
            check = await _note_slow_run(tx, check, task)
    if check.muted_until is not None and check.muted_until <= tx.now:
        check = await incidents.end_mute(tx, await incidents.settle(tx, check))
    if deadlines.awaits_response(check):
        check = await _remind_and_escalate(tx, await incidents.settle(tx, check))
    wake_at = deadlines.earliest(*(deadlines.of_run(check, task, tx.now) for task in running))
    return await incidents.settle(tx, check._replace(wake_at=wake_at))


async def _close_excused_runs(tx: Tx, check: Check) -> Check:
    """End those whose time is up. The next run, or the lack of one, then decides."""
    for task in await incidents.open_runs(tx, check):
        if task.task_id in check.excused and (at := deadlines.hung_at(check, task, tx.now)) and at <= tx.now:
            await transitions.end(tx, task, _UNHEARD)
    return await records.get(tx, check.check_id)


async def with_hung_run(tx: Tx, check: Check, running: list[Task]) -> Check:
    """Name the oldest run that has taken too long, if there is one."""
    for task in running:
        hung_at, longest = deadlines.hung_at(check, task, tx.now), deadlines.longest_run(check, task)
        if not (hung_at and longest) or task.task_id in check.excused:
            continue
        if task.task_id == check.hung_task_id and deadlines.began_at(check, task, tx.now) + longest <= tx.now:
            return check  # Downtime since then gives it no more time.
        if hung_at <= tx.now:
            where = f" on {host}" if (host := await results.remote_host(tx, task)) else ""
            why = f"The run {task.task_id}{where} has not ended within the {spell_duration(longest)} that it may take."
            doubt = reasons.PING_MAY_BE_LOST * (check.back_at > task.created_at and not deadlines.is_supervised(task))
            return check._replace(hung_task_id=task.task_id, hung=why + doubt)
    wake_at = deadlines.earliest(check.wake_at, *(deadlines.hung_at(check, task, tx.now) for task in running))
    return check._replace(hung_task_id=None, hung=None, wake_at=wake_at)


async def _note_slow_run(tx: Tx, check: Check, task: Task) -> Check:
    if not check.hung:
        taken = spell_duration(tx.now - deadlines.began_at(check, task, tx.now))
        usual = spell_duration(deadlines.usual_duration(check) or 0)
        text = f"This run has taken {taken} so far, and one usually takes {usual}. It has not been stopped."
        await incidents.note(tx, check, text, task.task_id)
    return check._replace(slow_told_to=task.created_at)


async def _remind_and_escalate(tx: Tx, check: Check) -> Check:
    waited = f"Nobody has acknowledged it in {spell_duration(tx.now - (check.first_told_at or tx.now))}"
    if (reminder_at := deadlines.reminder_at(check)) and reminder_at <= tx.now:
        check = await incidents.alert_again(tx, check, list(check.alerted), f"Reminder: {waited.lower()}.")
        check = check._replace(last_told_at=tx.now)
    for at, step in deadlines.waiting_escalations(check):
        if at <= tx.now:
            to = recipients.expanded(tx.people, step.recipient)
            check = await incidents.alert_again(tx, check, to, f"{waited}, so it is escalated to you.")
            check = check._replace(escalated=(*check.escalated, step.key))
    return check
