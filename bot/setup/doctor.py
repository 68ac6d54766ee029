"""The checks of `taskbell doctor`. They post nothing, and may run beside the service."""

import asyncio
import shlex
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from adapters.contract import Adapter, CheckResult
from bot.errors import SettingsError
from bot.logs import start_logging
from bot.operations import views
from bot.settings import platforms
from bot.settings.platform_tables import AccountKey
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import CONSOLE, person_examples
from ledger.database import Ledger
from ledger.directory import UNCLAIMED
from ledger.errors import Invalid, Unavailable
from ledger.maintenance import audit, openclaw_import
from ledger.paths import typed_path
from ledger.tasks import listing
from ledger.transaction import Tx
from taskbell_client.spool import Spool
from taskbell_client.text import plural

_PLATFORM_SECONDS = 20
_LOW_DISK_BYTES = 100 * 1024**2


async def run_checks(folder: StateFolder) -> list[CheckResult]:
    try:
        settings = SettingsProvider(folder)
    except SettingsError as error:
        return [CheckResult(str(error), f"Edit {folder.settings}, and run this again."), *_files(folder)]
    scrub = settings.rules.scrub
    start_logging(scrub)
    read = (
        f"The settings in {folder.settings} are valid."
        if folder.settings.exists()
        else "No settings file: defaults apply."
    )
    async with settings.open_ledger() as ledger:
        found = [
            CheckResult(read),
            *_people(settings),
            *_destinations(settings),
            *_agents(settings),
            *await _accounts(settings),
            *await _ledger(ledger),
            *[await _import(ledger, database) for database in openclaw_import.databases_under(folder.path)],
            *_files(folder),
        ]
    return [CheckResult(scrub(check_result.finding), scrub.optional(check_result.fix)) for check_result in found]


def _people(settings: SettingsProvider) -> Iterator[CheckResult]:
    current, people = settings.current, settings.rules.people
    if people.owner == UNCLAIMED and current.has_chat_account:
        yield CheckResult(
            "There is no owner, so nobody can use the bot.", "Run `taskbell serve`, and send the code that it prints."
        )
    for person in people.persons:
        if not person.ids:
            yield CheckResult(
                f"{person.name} has no ids.",
                f"Add one to `ids` under [people.{person.name}], such as {person_examples()}.",
            )


def _destinations(settings: SettingsProvider) -> Iterator[CheckResult]:
    served = {platform for platform, _ in settings.current.accounts}
    for name, job in settings.current.jobs.items():
        if job.to and served and job.to.channel not in (*served, CONSOLE.channel, None):
            yield CheckResult(
                f"The job {name} reports to {job.to}, and there is no {job.to.channel} account.",
                f"Add one, or correct `to` under [jobs.{name}].",
            )


def _agents(settings: SettingsProvider) -> Iterator[CheckResult]:
    for name, agent in settings.current.agents.items():
        program = agent.command[0]
        # A relative path starts at the agent's own folder, which may not exist yet.
        if ("/" in program and not program.startswith(("/", "~"))) or shutil.which(typed_path(program)):
            yield CheckResult(f"The agent {name} is set up. `taskbell agent --agent {name} --message hello` tries it.")
        else:
            yield CheckResult(
                f"The agent {name} is not installed: {program} was not found.",
                f"Install it, or correct [agents.{name}].",
            )


async def _accounts(settings: SettingsProvider) -> list[CheckResult]:
    missing = platforms.missing_tokens(settings.current)

    async def check(key: AccountKey, adapter: Adapter) -> list[CheckResult]:
        try:
            async with asyncio.timeout(_PLATFORM_SECONDS):
                found = [CheckResult("It cannot start.", missing[key])] if key in missing else await adapter.check()
        except TimeoutError:
            found = [CheckResult("It does not answer.", "Check the network, and the account's api_url.")]
        relevant = platforms.relevant(found, settings.current, key)
        return [CheckResult(f"{'@'.join(key)}: {check_result.finding}", check_result.fix) for check_result in relevant]

    checked = await asyncio.gather(*(check(*account) for account in platforms.adapters_for(settings.current).items()))
    return [check_result for account in checked for check_result in account] or [
        CheckResult("No platform is set up: only the console works.")
    ]


async def _ledger(ledger: Ledger) -> list[CheckResult]:
    async def take_the_write_lock(tx: Tx) -> None:
        pass

    try:
        await ledger.write(take_the_write_lock)
        if damage := await ledger.damage():
            return [
                CheckResult(f"The ledger is damaged: {damage}", "Stop the service, and restore the file from a backup.")
            ]
        tasks, findings = await ledger.read(listing.count, listing.Filter()), (await ledger.read(audit.summary)).count()
        service = await ledger.read(views.running_service)
    except Unavailable as error:
        return [CheckResult(str(error), "Remove that cause, or correct `database` in the settings.")]
    return [
        CheckResult(f"The ledger takes writes, and holds {plural(tasks, 'task')}."),
        CheckResult(
            f"The audit has {plural(findings, 'finding')}.", "Run `taskbell tasks audit`." if findings else None
        ),
        CheckResult(
            f"The service is running, as pid {service.pid}."
            if service
            else "The service is not running: `taskbell serve` starts it."
        ),
    ]


async def _import(ledger: Ledger, database: Path) -> CheckResult:
    try:
        tasks, flows = await openclaw_import.import_from(ledger, database)
    except Unavailable as error:
        return CheckResult(f"{database} was not imported. {error}", "Mend the ledger, and run this again.")
    except (Invalid, OSError) as error:
        return CheckResult(str(error), f"Replace {database} with a good copy, or move it out of the state folder.")
    finding = (
        f"Imported {plural(tasks.imported, 'task')} and {plural(flows.imported, 'flow')} from OpenClaw's {database}."
        if tasks.imported or flows.imported
        else f"OpenClaw's {database} has nothing new to import."
    )
    if skipped := len(tasks.skipped + flows.skipped):
        finding += (
            f" {plural(skipped, 'row')} skipped: `taskbell doctor --import {shlex.quote(str(database))}` says why."
        )
    return CheckResult(finding)


def _files(folder: StateFolder) -> Iterator[CheckResult]:
    private = {folder.path: 0o700, folder.settings: 0o600, folder.token_file: 0o600, folder.database: 0o600}
    exposed = {path: mode for path, mode in private.items() if path.exists() and path.stat().st_mode & 0o077}
    for path, mode in exposed.items():
        finding = f"{path} is open to other users (mode {stat.S_IMODE(path.stat().st_mode):o})."
        yield CheckResult(finding, f"chmod {mode:o} {shlex.quote(str(path))}")
    if not exposed:
        yield CheckResult("The state folder is readable by its owner alone.")
    if folder.path.exists() and (free := shutil.disk_usage(folder.path).free) < _LOW_DISK_BYTES:
        yield CheckResult(f"Only {free // 1024**2} MiB are free in {folder.path}.", "Make room on that disk.")
    if waiting := sum(1 for _ in Spool(folder.spool).unattended()):
        yield CheckResult(f"{plural(waiting, 'result')} not yet in the ledger.", "Run `taskbell flush`.")
    for sentence in Spool(folder.spool).set_aside():
        finding, _, fix = sentence.rpartition(". ")
        yield CheckResult(f"{finding}.", fix)
