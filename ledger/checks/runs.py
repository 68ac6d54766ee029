"""Follow the tasks that are runs of a check. A task becomes one through `NewTask.check_id`."""

from ledger.addresses import Origin
from ledger.checks import deadlines, hosts, incidents, reasons, records, timers
from ledger.checks.recipients import OWN_CHAT
from ledger.checks.records import Check, Run, Runs
from ledger.delivery import results
from ledger.delivery.notices import NoticePayload
from ledger.flows.records import Flow, FlowStatus
from ledger.tasks import records as tasks
from ledger.tasks.creation import NewTask
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import SERVICE, DeliveryStatus, NotifyPolicy, Status, Task
from ledger.transaction import Tx
from taskbell_client.text import clip

_COMMAND_WIDTH = 500


async def task_created(tx: Tx, task: Task, new: NewTask) -> Task:
    if (check := await records.with_id(tx, task.check_id)) is None:
        return task
    check = hosts.with_run(check, _host_of(task), task.created_at, is_ephemeral=new.ephemeral_host)
    check = _with_run_at(check, task.created_at)._replace(
        open_runs=check.open_runs + 1,
        is_spooled=deadlines.is_supervised(task),
        command=check.command if check.job_id or task.task == check.name else clip(task.task, _COMMAND_WIDTH),
    )
    wake_at = deadlines.earliest(check.wake_at, deadlines.of_check(check), deadlines.of_run(check, task, tx.now))
    await records.save(tx, check._replace(wake_at=wake_at))
    return task


async def flow_changed(tx: Tx, flow: Flow) -> None:
    """Stop timing a cron job's run while its flow only waits for a person, or for its turn."""
    run = await tx.fetch(tasks.BY_ID, flow.source_task_id) if flow.source_task_id else None
    if not (run and run.is_live and (check := await records.with_id(tx, run.check_id))):
        return
    is_paused = flow.status is FlowStatus.QUEUED or (flow.status is FlowStatus.WAITING and "approvalId" in flow.wait)
    if is_paused != (check.paused_at is not None):
        check = check._replace(paused_for=deadlines.time_paused(check, tx.now), paused_at=tx.now if is_paused else None)
        wake_at = deadlines.earliest(check.wake_at, deadlines.of_run(check, run, tx.now))
        await records.save(tx, check._replace(wake_at=wake_at))


async def task_ended(tx: Tx, task: Task, payload: NoticePayload) -> Task | None:
    """Count a run's result, and send it if its policy says so and no alert carries it. None if it has no check."""
    if task.check_id is None:
        return None
    is_carried = await count_result(tx, task, payload, task.origin)
    if task.notify_policy is NotifyPolicy.SILENT:
        # With its check removed, nothing else would tell of a failure.
        is_unwatched = task.status.is_failure and await records.with_id(tx, task.check_id) is None
        return await results.notify(tx, task, payload) if is_unwatched else task
    return await leave_to_alert(tx, task) if is_carried else await results.notify(tx, task, payload)


async def leave_to_alert(tx: Tx, task: Task) -> Task:
    """Send no result of the task's own, since its check's alert has it."""
    return await tasks.update(tx, task, delivery_status=DeliveryStatus.NOT_APPLICABLE)


async def count_result(tx: Tx, task: Task, payload: NoticePayload, origin: Origin | None = None) -> bool:
    """Record a run's end. True if an alert takes its result to the check's chat, and that is `origin` if given."""
    if (before := await records.with_id(tx, task.check_id)) is None:
        return False
    check = before._replace(open_runs=await incidents.count_open_runs(tx, before) if before.open_runs > 1 else 0)
    if check.hung_task_id:
        # Where many runs hang, the oldest is nearly always one of them, and the rest need not be read.
        check = await timers.with_hung_run(tx, check, await incidents.open_runs(tx, check, most=1 + len(check.excused)))
        if not check.hung_task_id:
            check = check._replace(hung_task_id=before.hung_task_id, hung=before.hung)
            check = await timers.with_hung_run(tx, check, await incidents.open_runs(tx, check))
    is_still_unproven = before.hung_task_id == task.task_id and (check.last_good_at or 0) <= task.created_at
    if is_still_unproven and not _has_result(check, task, task.status):  # Stopping a run that hangs is no recovery.
        why = f"The run {task.task_id} took too long, and was {task.status.spoken}. None has succeeded since."
        check = check._replace(missed=check.missed or why)
    is_alerted = await _count(tx, check, task, Outcome.of(task), task.ended_at or tx.now, payload)
    return is_alerted and origin in (None, check.origin)


async def late_result(tx: Tx, task: Task, outcome: Outcome, at: int) -> Task:
    """Take back the failure of a run that was given up, and has succeeded after all."""
    check = await records.with_id(tx, task.check_id)
    if check and outcome.status is Status.SUCCEEDED and check.runs and check.runs[-1].task_id == task.task_id:
        payload = await results.payload_with_host(tx, task, outcome, at)
        at = max(at, check.runs[-1].ended_at)
        await _count(tx, check._replace(runs=Runs(check.runs[:-1])), task, outcome, at, payload)
    return task


async def _count(tx: Tx, before: Check, task: Task, outcome: Outcome, at: int, payload: NoticePayload) -> bool:
    status, host, reason = outcome.status, _host_of(task), reasons.of_outcome(outcome)
    run = Run(task.task_id, status.value, at, max(0, at - deadlines.began_at(before, task, at)), reason)
    excused = tuple(task_id for task_id in before.excused if task_id != task.task_id)
    check = before._replace(runs=before.runs.followed_by(run), excused=excused)
    if task.created_by == SERVICE:
        check = check._replace(paused_at=None, paused_for=0)
    if has_result := _has_result(before, task, status):
        check = hosts.with_result(check, host, at, reason if status.is_failure else None)
    elif not (check.has_schedule or deadlines.is_supervised(task)) and _was_never_reported(outcome):
        # No later run is due, whose absence would show that this one hung.
        await incidents.note(tx, check, reasons.END_UNHEARD, task.task_id)
    # The end of a run that was given up is no sign of life.
    if status in (Status.SUCCEEDED, Status.FAILED):
        check = _with_run_at(check, at)
    if has_result and (check.expected_at is None or check.expected_at + check.grace > tx.now):
        check = check._replace(missed=None)
    if status is Status.SUCCEEDED:
        check = check._replace(last_good_at=max(at, check.last_good_at or 0))
    check = await incidents.settle(tx, check, payload)
    if check.down_since is None:
        return OWN_CHAT in before.alerted
    if status is Status.SUCCEEDED and host in hosts.failing(before) and hosts.failing(check).keys() - {host}:
        await incidents.recover_on_one_host(tx, check, payload)
        return OWN_CHAT in check.alerted
    return status.is_failure and not before.alerted and bool(check.alerted)


def _has_result(check: Check, task: Task, status: Status) -> bool:
    """Whether the way in which a run ended says anything of its work."""
    is_excused = task.task_id in check.excused and status in (Status.LOST, Status.TIMED_OUT)
    return not (status is Status.CANCELLED or is_excused)


def _was_never_reported(outcome: Outcome) -> bool:
    return outcome.status is Status.TIMED_OUT or outcome.error == reasons.END_UNHEARD


def _with_run_at(check: Check, at: int) -> Check:
    return check._replace(
        last_run_at=max(at, check.last_run_at or 0), expected_at=deadlines.expected_after_run(check, at)
    )


def _host_of(task: Task) -> str:
    """Name the host that a run counts for. The service's own work may run on any node, so those are not told apart."""
    return hosts.UNNAMED if task.created_by == SERVICE else task.lease_node or hosts.UNNAMED
