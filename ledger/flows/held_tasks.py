"""Hold a command in its queue until it is approved. Its task stays one task, with one card and one result."""

from ledger import approvals
from ledger.approvals import Approval, Approvers
from ledger.delivery.notices import NoticePayload
from ledger.directory import People
from ledger.errors import Invalid
from ledger.flows import environment, records
from ledger.flows.records import LIVE, Flow
from ledger.tasks import records as tasks
from ledger.tasks import transitions
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Command, Launch, NeededApproval
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Status, Task
from ledger.timing import DAY
from ledger.transaction import Tx

JOB_APPROVAL = "job approval"  # The step with which a flow is held instead. No step of a file can have this id.
_UNTIL_APPROVED = 100 * 365 * DAY


def approvers_of(people: People, needed: NeededApproval) -> Approvers:
    names = None if needed.approvers is None else people.references(needed.approvers)
    return Approvers(names, needed.self_approve, needed.count)


def check_approvers(people: People, launch: Launch, requester: str) -> None:
    """Refuse a command with an approval that nobody could give."""
    if not (isinstance(launch, Command) and (needed := launch.approval)):
        return
    if not approvers_of(people, needed).are_enough(people, requester):
        whom = "an approver" if needed.count == 1 else f"{needed.count} approvers"
        other = "" if needed.self_approve else f" other than {people.name_of(requester)}"
        raise Invalid(f"{launch.job} needs {whom}{other}, and its `approval` names too few. Nothing was started.")


async def task_created(tx: Tx, task: Task, new: NewTask) -> Task:
    if not (new.launch and isinstance(command := new.launch[0], Command) and (needed := command.approval)):
        return task
    check_approvers(tx.people, command, task.requested_by)
    # It steps aside, so that a later run which is approved first does not wait for it.
    await tx.update("task_launches", task.link, not_before=tx.now + _UNTIL_APPROVED, stepped_aside=True)
    # An approver must see every value whole, and a title may be cut short or leave them out.
    values = [f"{name}={value}" for name, value in environment.shown(command.arguments).items() if value]
    preview = "" if task.title.endswith(" ".join(values)) else tx.scrub("\n".join(values))
    question = NoticePayload(title=task.title, text=tx.scrub(needed.prompt), output=preview)
    await approvals.ask(
        tx, task, question, approvers_of(tx.people, needed), needed.timeout or tx.timing.approval_timeout
    )
    return task


async def held_flows(tx: Tx) -> list[Flow]:
    return await records.select(tx, f"{LIVE} AND status = 'waiting' AND current_step = :step", step=JOB_APPROVAL)


async def question_of(tx: Tx, subject: Task | Flow) -> Approval | None:
    """Find the open question that holds a job's run back."""
    if isinstance(subject, Flow) and subject.current_step != JOB_APPROVAL:
        return None
    return next((each for each in await approvals.open_in(tx, subject.link) if not each.created_by), None)


async def question_settled(tx: Tx, approval: Approval) -> None:
    held = "SELECT 1 FROM task_launches WHERE task_id = :id AND state = 'waiting' AND attempt = 0 AND stepped_aside"
    if approval.created_by or not (approval.task_id and await tx.value(held, id=approval.task_id)):
        return
    task = await tasks.get(tx, approval.task_id)
    if not task.is_live:
        return
    if approval.is_approved:
        await tx.update("task_launches", task.link, not_before=tx.now, stepped_aside=False)
        await transitions.show_change(tx, await tasks.update(tx, task, last_event_at=tx.now))
    else:
        status = Status.TIMED_OUT if approval.has_expired else Status.CANCELLED
        await transitions.end(
            tx, task, Outcome(status, error=f"It did not start: its approval was {approval.verdict}.")
        )
