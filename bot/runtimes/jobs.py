"""Start a named job, or start the service's own work again."""

from dataclasses import replace
from pathlib import Path

from bot.errors import did_you_mean
from bot.runtimes import arguments
from bot.runtimes.step_files.reading import read_plan
from bot.settings.jobs import JobSettings
from bot.settings.provider import SettingsProvider
from ledger import creation, launches
from ledger.creation import NewTask
from ledger.errors import NotFound
from ledger.flows import steps
from ledger.flows.plan import Plan
from ledger.flows.records import Flow
from ledger.launches import Launch, Pool, Retry
from ledger.paths import typed_path
from ledger.tasks import NotifyPolicy, Task
from ledger.text import one_line
from ledger.transaction import Tx

Work = tuple[Launch, Pool] | Plan


def named(settings: SettingsProvider, name: str) -> JobSettings:
    if name not in settings.current.jobs:
        raise NotFound(f"There is no job {one_line(name, 40)}.{did_you_mean(name, settings.current.jobs)}")
    return settings.current.jobs[name]


def as_command(configured: str | tuple[str, ...]) -> list[str]:
    return ["/bin/sh", "-c", configured] if isinstance(configured, str) else list(configured)


def work_of(settings: SettingsProvider, name: str, given: dict[str, str]) -> Work:
    """What the job is as the settings stand. Relative paths start at the settings' folder."""
    job, folder = named(settings, name), settings.folder.path
    values, pool = job.values_from(given, name), Pool(f"job {name}", job.concurrency)
    cwd = folder / typed_path(job.cwd) if job.cwd else None
    if job.flow:
        path = folder / typed_path(job.flow)
        plan = read_plan(path, values, settings.rules.people, cwd or path.parent, settings.current.agents)
        return replace(
            plan, name=_title(name, values), job=name, arguments=values, pool=pool, timeout=job.timeout or None
        )
    launch = Launch(
        as_command(job.command),
        str(cwd or Path.home()),
        arguments.environment(values),
        job.timeout or None,
        Retry(job.retries + 1, exponential=True),
        job=name,
        arguments=values,
    )
    return launch, pool


async def start(tx: Tx, settings: SettingsProvider, name: str, given: dict[str, str], like: NewTask) -> Task | Flow:
    """`like` says who asks, and where. A flow always reports for itself, since it may wait a day for an approval."""
    work, policy = work_of(settings, name, given), named(settings, name).notify
    if isinstance(work, Plan):
        return await steps.start(tx, work, like.asking, shows_card=policy is not NotifyPolicy.SILENT)
    await launches.check_room(tx, work[1])
    return await creation.create(
        tx, replace(like, task=_title(name, work[0].arguments), notify_policy=policy, source_id=name, launch=work)
    )


def _title(name: str, values: dict[str, str]) -> str:
    return " ".join([name, *(f"{key}={' '.join(value.split())}" for key, value in values.items() if value)])
