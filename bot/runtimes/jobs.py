"""Start a named job: prepare it outside any transaction, and then submit it in one."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from bot.errors import did_you_mean
from bot.runtimes.step_files.loading import load_plan
from bot.settings import arguments
from bot.settings.jobs import JobSettings
from bot.settings.provider import SettingsProvider
from ledger import nodes
from ledger.approvals import Approvers
from ledger.errors import Invalid, NotFound
from ledger.flows import engine, environment
from ledger.flows.held_tasks import JOB_APPROVAL
from ledger.flows.plan import Gate, Plan, Step
from ledger.flows.records import Flow
from ledger.paths import typed_path
from ledger.people import history
from ledger.people.history import Action, Author
from ledger.tasks import attempts, creation
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.launches import Command, Launch, NeededApproval, Retry
from ledger.tasks.records import NotifyPolicy, Task
from ledger.transaction import Tx
from taskbell_client.text import one_line

Work = tuple[Launch, Pool] | Plan


@dataclass(frozen=True)
class PreparedJob:
    name: str
    title: str
    work: Work
    notify: NotifyPolicy
    values: dict[str, str] = field(default_factory=dict)


def named(settings: SettingsProvider, name: str) -> JobSettings:
    if name not in settings.current.jobs:
        raise NotFound(f"There is no job {one_line(name, 40)}.{did_you_mean(name, settings.current.jobs)}")
    return settings.current.jobs[name]


def as_command(configured: str | tuple[str, ...]) -> list[str]:
    return ["/bin/sh", "-c", configured] if isinstance(configured, str) else list(configured)


async def prepare(
    settings: SettingsProvider, name: str, given: dict[str, str], *, is_scheduled: bool = False
) -> PreparedJob:
    """Check the values and read the step file, as the settings stand. Relative paths start at the settings' folder."""
    job = named(settings, name)
    values, pool = await asyncio.to_thread(job.values_from, given, name), Pool(f"job {name}", job.concurrency)
    title, node = _title(name, values), nodes.named_in_settings(job.on) if job.on else ""
    approval = _needed_approval(job, is_scheduled)
    if job.flow:
        plan = await _plan_of(settings, job, Path(job.flow), values)
        plan = replace(plan, name=title, job=name, arguments=values, pool=pool, timeout=job.timeout or None)
        hidden = [values[each] for each, text in environment.shown(values).items() if text != values[each]]
        plan = replace(plan, secrets=[*plan.secrets, *hidden])
        if approval:
            plan = replace(plan, steps=(_approval_step(approval), *plan.steps))
        return PreparedJob(name, title, replace(plan, node=node), job.notify, values)
    launch = Command(
        as_command(job.command),
        str(_folder_of(settings, job, Path("~"))),
        arguments.environment(values),
        timeout=job.timeout or None,
        retry=Retry(job.retries + 1, exponential=True),
        job=name,
        arguments=values,
        node=node,
        approval=approval,
    )
    return PreparedJob(name, title, (launch, pool), job.notify, values)


def _folder_of(settings: SettingsProvider, job: JobSettings, default: Path) -> Path:
    """Return a job's working folder. With `on` it stays as written, and `localised` completes it on that node."""
    written = Path(job.cwd) if job.cwd else default
    return written if job.on else settings.folder.path / typed_path(written)


async def _plan_of(settings: SettingsProvider, job: JobSettings, file: Path, values: dict[str, str]) -> Plan:
    path = settings.folder.path / typed_path(file)
    try:
        return await load_plan(settings, path, values, _folder_of(settings, job, file.parent))
    except Invalid as error:
        if job.on and isinstance(error.__cause__, FileNotFoundError):
            raise Invalid(f"{error} Its steps run on {job.on}, but every node needs a copy of the file.") from error
        raise


def _needed_approval(job: JobSettings, is_scheduled: bool) -> NeededApproval | None:
    if (wanted := job.approval) is None:
        return None
    approvers = None if wanted.approvers is None else list(wanted.approvers)
    # Nobody asked for a scheduled run, so nobody is left out.
    self_approve = wanted.self_approve or is_scheduled
    return NeededApproval(
        wanted.prompt or job.description, approvers, self_approve, wanted.count, wanted.timeout or None
    )


def _approval_step(needed: NeededApproval) -> Step:
    approvers = Approvers(needed.approvers, needed.self_approve, needed.count)
    gate = Gate((needed.prompt,) if needed.prompt else (), approvers, needed.timeout)
    return Step(JOB_APPROVAL, gate=gate)


def localised(settings: SettingsProvider, command: Command) -> Command:
    """Find the folder of a job that has `on` from this machine's home and settings' folders."""
    if not command.cwd:
        return command
    return replace(command, cwd=str(settings.folder.path / typed_path(command.cwd)))


async def submit(tx: Tx, job: PreparedJob, like: NewTask, by: Author | None = None) -> Task | Flow:
    """Start a job for the requester in `like`. The history names `by`, or else that requester in their chat."""
    started = await _start(tx, job, like)
    author, values = by or Author(str(started.origin.as_address()), started.requested_by), environment.shown(job.values)
    await history.record(tx, Action.START, author, job.title, ref=started.ref, job=job.name, values=values)
    return started


async def _start(tx: Tx, job: PreparedJob, like: NewTask) -> Task | Flow:
    """Create the job's task or flow. A flow always notifies for itself, since it may wait a day."""
    await require_node(tx, job.work)
    if isinstance(job.work, Plan):
        return await engine.start(tx, job.work, like.requester, shows_card=job.notify is not NotifyPolicy.SILENT)
    await attempts.check_room(tx, job.work[1])
    return await creation.create(
        tx, replace(like, task=job.title, notify_policy=job.notify, source_id=job.name, launch=job.work)
    )


async def require_node(tx: Tx, work: Work) -> None:
    start = work if isinstance(work, Plan) else work[0]
    if isinstance(start, Plan | Command):
        await nodes.require_present(tx, start.node, start.job)


def _title(name: str, values: dict[str, str]) -> str:
    shown = environment.shown(values)
    return " ".join([name, *(f"{key}={' '.join(value.split())}" for key, value in shown.items() if value)])
