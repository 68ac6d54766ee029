"""`taskbell cron`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from bot.cli import common, cron_options, follow
from bot.cli.common import AsJson, Channel, For, To, print_json, with_ledger
from bot.settings import arguments
from bot.settings.provider import SettingsProvider
from ledger.addresses import Origin
from ledger.checks import records as checks
from ledger.checks.definitions import NAME_WIDTH
from ledger.cron import jobs
from ledger.cron import runs as cron_runs
from ledger.cron.jobs import CronJob, Payload, PayloadKind, Source
from ledger.database import Ledger
from ledger.errors import Conflict, Invalid
from ledger.flows import engine, environment
from ledger.flows.plan import Plan
from ledger.people.history import TERMINAL
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.cli import task_text
from taskbell_client.text import last_lines, one_line

app = typer.Typer(help="Run work on a schedule.", no_args_is_help=True)

Lookup = Annotated[str, typer.Argument(metavar="JOB", help="A cron job's name or id.")]


def _text(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text)


def save(
    context: typer.Context,
    lookup: Annotated[str | None, typer.Argument(metavar="JOB", help="For edit: the job's name or id.")] = None,
    name: Annotated[str | None, _text("TEXT", "Its name. By default, it is named after what it runs.")] = None,
    cron: Annotated[str | None, _text("EXPR", "When, as in a crontab: '0 7 * * 1-5'.")] = None,
    every: Annotated[str | None, _text("D", "Or: at this interval, from now.")] = None,
    at: Annotated[str | None, _text("TIME", "Or: once, like 20m, 17:00, 'tomorrow 9am' or '2027-03-01 09:00'.")] = None,
    tz: Annotated[str | None, _text("ZONE", "The time zone. By default, this machine's.")] = None,
    command: Annotated[str | None, _text("LINE", "What to run: a shell line, in the present folder.")] = None,
    job: Annotated[str | None, _text("NAME", "Or: a job from the settings.")] = None,
    flow: Annotated[Path | None, _text("FILE", "Or: a step file, read afresh for each run.")] = None,
    message: Annotated[str | None, _text("TEXT", "Or: a prompt for the main agent.")] = None,
    session: Annotated[str | None, _text("WHICH", "For --message: isolated (the default), main or session:ID.")] = None,
    system_event: Annotated[str | None, _text("TEXT", "Or: a text to post.")] = None,
    arg: common.Arguments = None,
    clear_args: Annotated[bool, typer.Option("--clear-args", help="For edit: drop the earlier --arg values.")] = False,
    timeout: Annotated[str | None, _text("D", "Stop a run after this long.")] = None,
    grace: Annotated[str | None, _text("D", "How late a run may start after downtime. By default, 1h.")] = None,
    announce: Annotated[bool | None, typer.Option(help="Notify of each success too. Failures are always sent.")] = None,
    channel: Channel = None,
    to: To = None,
    failure_to: Annotated[str | None, _text("ADDRESS", "Where to send failures instead. '' clears it.")] = None,
    person: For = None,
    as_json: AsJson = False,
) -> None:
    from bot.runtimes.cron import load_work

    is_new = context.command.name == "add"
    if is_new == (lookup is not None):
        raise typer.BadParameter("Give the name as --name." if is_new else "Say which job: taskbell cron edit JOB ...")
    settings = common.settings()
    what = {
        PayloadKind.COMMAND: command,
        PayloadKind.JOB: job,
        PayloadKind.FLOW: str(flow.absolute()) if flow else None,
        PayloadKind.MESSAGE: message,
        PayloadKind.SYSTEM_EVENT: system_event,
    }

    async def as_given(tx: Tx) -> CronJob:
        old = await _to_change(tx, lookup) if lookup else None
        if old and old.is_reminder:
            raise Invalid("A reminder cannot be edited. Remove it, and set another.")
        payload = cron_options.payload({kind: value for kind, value in what.items() if value is not None}, old, tx.node)
        kept = old.payload.arguments if old and not clear_args else {}
        payload = replace(payload, arguments=kept | arguments.from_options(arg or ()))
        payload = (
            payload if timeout is None else replace(payload, timeout=common.duration(timeout, "--timeout") or None)
        )
        schedule = cron_options.schedule(cron, every, at, tz, old, tx.now)
        usual = replace(payload, value=tx.scrub(payload.value))
        changes = {
            "name": name if old or name is not None else await jobs.free_name(tx, cron_options.usual_name(usual)),
            "session_target": cron_options.session_target(session, payload, old),
            "announce": announce,
            "grace": common.duration(grace, "--grace"),
            "origin": Origin() if to == "" else common.origin(channel, to) if channel or to else None,
            "requested_by": person and tx.people.require(person).id,
        }
        base = (
            replace(old, schedule=schedule, payload=payload)
            if old
            else CronJob("", schedule, payload, tx.people.owner, tx.timing.cron_grace)
        )
        given: dict[str, Any] = {field: value for field, value in changes.items() if value is not None}
        if failure_to is not None:
            given["failure_to"] = common.parsed(Origin.parse, failure_to, "--failure-to") if failure_to else None
        return replace(base, **given)

    async def check_and_save(ledger: Ledger) -> CronJob:
        # A bad job, parameter or step file is refused now, and not at its first run.
        # It also loads the library that reads `--at`, which is too slow to do within a write.
        work = await load_work(settings, await ledger.read(as_given), is_due=True)

        async def write(tx: Tx) -> CronJob:
            new = await as_given(tx)  # Again, so that an edit made meanwhile is kept.
            if isinstance(work, Plan):
                engine.check_approvers(work, tx.people, new.requested_by)
            return await jobs.save(tx, new)

        return await ledger.write(write)

    _report(check_and_save, as_json, "Added" if is_new else "Changed", settings)


app.command("add", help="Add a cron job, and print its next three times.")(save)
app.command("edit", help="Change a cron job. A changed schedule counts from now.")(save)


@app.command("list")
def list_jobs(as_json: AsJson = False) -> None:
    """List the cron jobs."""

    async def show(tx: Tx) -> None:
        found = await jobs.by_name(tx)
        if as_json:
            print_json({"jobs": [job.to_json(tx) for job in found]})
            return
        rows, last = [], await cron_runs.last_statuses(tx)
        for job in found:
            upcoming = (
                job.schedule.written(job.next_run_at) if job.next_run_at else "never" if job.enabled else "disabled"
            )
            rows.append((job.job_id, str(job.schedule), upcoming, last.get(job.job_id, "-"), job.name))
        common.print_listing(("Id", "Schedule", "Next", "Last", "Name"), rows, len(rows), "No cron jobs.")

    with_ledger(lambda ledger: ledger.read(show))


@app.command()
def show(lookup: Lookup, as_json: AsJson = False) -> None:
    """Show one cron job."""

    async def show(tx: Tx) -> None:
        job = await jobs.find(tx, lookup)
        if as_json:
            print_json(job.to_json(tx))
        else:
            print(_details(tx, job), end="\n\n" if job.enabled else "\n")
            _print_next_times(job)

    with_ledger(lambda ledger: ledger.read(show))


@app.command()
def runs(
    lookup: Lookup,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=cron_runs.KEPT_RUNS, help="At most this many.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List a job's latest runs, with the slots that were skipped or missed."""

    async def show(tx: Tx) -> None:
        job = await jobs.find(tx, lookup)
        found = await cron_runs.runs_of(tx, job, limit)
        if as_json:
            print_json({"id": job.job_id, "name": job.name, "runs": found})
            return
        rows = [
            (
                job.schedule.written(run.get("slotAt", run["createdAt"])) + ("" if "slotAt" in run else " (by hand)"),
                run["status"],
                run.get("taskId", "-"),
                one_line(tx.scrub(run.get("error") or last_lines(run.get("summary", ""), 1)), 120),
            )
            for run in found
        ]
        common.print_listing(("Slot", "Status", "Task", "Summary"), rows, len(rows), "It has not run yet.")

    with_ledger(lambda ledger: ledger.read(show))


@app.command()
def run(lookup: Lookup, as_json: AsJson = False) -> None:
    """Run a job now, leaving its schedule alone."""
    from bot.runtimes.cron import prepare, run_by_hand

    settings = common.settings()

    async def start(ledger: Ledger) -> None:
        await follow.give_up_own_place(ledger)
        task = await ledger.write(run_by_hand, await prepare(settings, await ledger.read(jobs.find, lookup)), TERMINAL)
        if as_json:
            print_json(task.to_json(ledger.rules().people))
        else:
            print(f"Started {task.title}, as task {task.task_id}.")
        await common.warn_if_unserved(ledger, "the run")

    with_ledger(start, settings)


@app.command()
def enable(lookup: Lookup, as_json: AsJson = False) -> None:
    """Switch a job on. Runs that were due while it was off are not made up."""
    _switch(lookup, True, as_json)


@app.command()
def disable(lookup: Lookup, as_json: AsJson = False) -> None:
    """Switch a job off. A run that has started is left to finish."""
    _switch(lookup, False, as_json)


@app.command()
def rm(lookup: Lookup) -> None:
    """Remove a job and its history."""

    from bot.runtimes import cron

    async def remove(tx: Tx) -> str:
        job = await _to_change(tx, lookup)
        await cron.remove(tx, job)
        return job.name

    print(f"Removed {with_ledger(lambda ledger: ledger.write(remove))}.")


async def _to_change(tx: Tx, lookup: str) -> CronJob:
    job = await jobs.find(tx, lookup)
    if job.payload.source is Source.SETTINGS:
        raise Conflict(
            f"{job.name} is the `schedule` of [jobs.{job.named_job}]. Change it in the settings, "
            f"or pause it with: taskbell cron disable {job.job_id}"
        )
    return job


def _switch(lookup: str, enabled: bool, as_json: bool) -> None:
    async def write(tx: Tx) -> CronJob:
        return await jobs.switch(tx, await jobs.find(tx, lookup), TERMINAL, enabled=enabled)

    _report(lambda ledger: ledger.write(write), as_json, "Enabled" if enabled else "Disabled", common.settings())


def _report(save: Callable[[Ledger], Awaitable[CronJob]], as_json: bool, verb: str, settings: SettingsProvider) -> None:
    async def change(ledger: Ledger) -> None:
        job = await save(ledger)

        async def show(tx: Tx) -> None:
            print_json(job.to_json(tx) | {"nextRuns": _next_times(job)})

        if as_json:
            await ledger.read(show)
        else:
            print(f"{verb} {job.name} ({job.job_id}): {job.schedule}")
            print(f"{'Runs:':<6}{one_line(settings.rules.scrub(_described(job.payload)), 300)}")
            _print_next_times(job)
            if (check := await ledger.read(checks.of_job, job.job_id)) and check.name != one_line(job.name, NAME_WIDTH):
                print(f"Another check has that name, so this job's check is {check.name}.")
        is_to_a_group = job.origin.names_a_place and not job.origin.as_address().is_direct
        if job.payload.kind is PayloadKind.MESSAGE and job.session_target == "main" and job.announce and is_to_a_group:
            common.warn("With --session main, the agent answers that group with your private conversation in view.")
        if job.next_run_at:
            await common.warn_if_unserved(ledger, "the job", job.origin, job.failure_to)
        elif job.enabled:
            common.warn("Its time has passed, so it will not run again. Give it another with: taskbell cron edit")

    with_ledger(change, settings)


def _described(payload: Payload) -> str:
    values = "".join(f" {name}={value}" for name, value in environment.shown(payload.arguments).items())
    return f"{payload.value}{values}" + (f" (in {payload.cwd})" if payload.kind is PayloadKind.COMMAND else "")


def _next_times(job: CronJob) -> list[int]:
    return [job.next_run_at, *job.schedule.following(job.next_run_at, 2)] if job.next_run_at else []


def _details(tx: Tx, job: CronJob) -> str:
    payload = job.payload
    facts = {
        "Cron job": job.job_id,
        "Schedule": str(job.schedule),
        "Values": " ".join(f"{name}={value}" for name, value in environment.shown(payload.arguments).items()),
        "Folder": payload.cwd if payload.kind in (PayloadKind.COMMAND, PayloadKind.FLOW) else None,
        "Runs on": payload.node,
        "Timeout": spell_duration(payload.timeout) if payload.timeout else None,
        "Grace": spell_duration(job.grace),
        "Session": job.session_target if payload.kind in (PayloadKind.MESSAGE, PayloadKind.SYSTEM_EVENT) else None,
        "Asked by": tx.people.name_of(job.requested_by),
        "Reports to": str(job.origin),
        "Failures to": str(job.failure_to or ""),
        "Announces": "every run" if job.announce else None,
        "Made by": payload.source.replace("_", " "),
    }
    work = task_text.section(payload.kind.replace("_", " ").capitalize(), tx.scrub(payload.value))
    heading = tx.scrub(job.name) + ("" if job.enabled else " · disabled")
    return "\n\n".join((heading, work, common.masked_facts(tx, facts)))


def _print_next_times(job: CronJob) -> None:
    for position, instant in enumerate(_next_times(job)):
        print(f"{'' if position else 'Next:':<6}{job.schedule.written(instant)}")
