"""`taskbell cron`."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from bot.cli import common
from bot.cli.common import AsJson, Channel, For, To, print_json, with_ledger
from bot.durations import parse_duration
from bot.runtimes import arguments
from bot.settings.model import parse_zone
from bot.settings.provider import SettingsProvider
from ledger.addresses import Origin
from ledger.cron import history, jobs
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.cron.schedule import Schedule, instants_of
from ledger.database import Ledger
from ledger.errors import Invalid
from ledger.text import last_lines, one_line
from ledger.timing import SECOND
from ledger.transaction import Tx

app = typer.Typer(help="Run work on a schedule.", no_args_is_help=True)

Lookup = Annotated[str, typer.Argument(metavar="JOB", help="A cron job's name or id.")]


def _text(metavar: str, help_text: str) -> Any:
    return typer.Option(metavar=metavar, help=help_text)


def save(
    context: typer.Context,
    lookup: Annotated[str | None, typer.Argument(metavar="[JOB]", help="For edit: the job's name or id.")] = None,
    name: Annotated[str | None, _text("TEXT", "Its name.")] = None,
    cron: Annotated[str | None, _text("EXPR", "When, as in a crontab: '0 7 * * 1-5'.")] = None,
    every: Annotated[str | None, _text("D", "Or: at this interval, from now.")] = None,
    at: Annotated[str | None, _text("TIME", "Or: once, at '2027-03-01 09:00' or in '20m'.")] = None,
    tz: Annotated[str | None, _text("ZONE", "The time zone. By default, this machine's.")] = None,
    command: Annotated[str | None, _text("LINE", "What to run: a shell line, in the present folder.")] = None,
    job: Annotated[str | None, _text("NAME", "Or: a job from the settings.")] = None,
    flow: Annotated[Path | None, _text("FILE", "Or: a step file, read afresh for each run.")] = None,
    message: Annotated[str | None, _text("TEXT", "Or: a prompt for the main agent.")] = None,
    session: Annotated[str | None, _text("WHICH", "For --message: isolated (the default), main or session:ID.")] = None,
    system_event: Annotated[str | None, _text("TEXT", "Or: a text to post.")] = None,
    arg: common.Arguments = None,
    timeout: Annotated[str | None, _text("D", "Stop a run after this long.")] = None,
    grace: Annotated[str | None, _text("D", "How late a run may start after downtime. By default, 1h.")] = None,
    announce: Annotated[bool | None, typer.Option(help="Tell each success too. Failures are always told.")] = None,
    channel: Channel = None,
    to: To = None,
    failure_to: Annotated[str | None, _text("ADDRESS", "Where to tell failures instead. '' clears it.")] = None,
    person: For = None,
    as_json: AsJson = False,
) -> None:
    from bot.runtimes.cron import work_of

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

    async def write(tx: Tx) -> CronJob:
        old = await jobs.find(tx, lookup) if lookup else None
        payload = _payload({kind: value for kind, value in what.items() if value is not None}, old, tx.node)
        payload = replace(payload, arguments=arguments.from_options(arg)) if arg else payload
        payload = (
            payload if timeout is None else replace(payload, timeout=common.duration(timeout, "--timeout") or None)
        )
        schedule = _schedule(cron, every, at, tz, old, tx.now)
        changes = {
            "name": name,
            "session_target": _session_target(session, payload, old),
            "announce": announce,
            "grace": common.duration(grace, "--grace"),
            "origin": Origin() if to == "" else common.origin(channel, to) if channel or to else None,
            "requested_by": person and tx.people.require(person).name,
        }
        base = (
            replace(old, schedule=schedule, payload=payload)
            if old
            else CronJob("", schedule, payload, tx.people.owner, tx.timing.cron_grace)
        )
        given: dict[str, Any] = {field: value for field, value in changes.items() if value is not None}
        if failure_to is not None:
            given["failure_to"] = common.parsed(Origin.parse, failure_to, "--failure-to") if failure_to else None
        new = replace(base, **given)
        work_of(settings, new)  # A bad job, parameter or step file is refused now, and not at its first run.
        return await jobs.save(tx, new)

    _report(write, as_json, "Added" if is_new else "Changed", settings)


app.command("add", help="Add a cron job, and print its next three times.")(save)
app.command("edit", help="Change a cron job. A changed schedule counts from now.")(save)


@app.command("list")
def list_jobs(as_json: AsJson = False) -> None:
    """List the cron jobs."""

    async def show(tx: Tx) -> None:
        found = await jobs.select(tx)
        if as_json:
            print_json({"jobs": [job.to_json(tx) for job in found]})
            return
        rows = []
        for job in found:
            last = [run["status"] for run in await history.runs_of(tx, job, 1)]
            upcoming = (
                job.schedule.written(job.next_run_at) if job.next_run_at else "never" if job.enabled else "disabled"
            )
            rows.append((job.job_id, str(job.schedule), upcoming, "".join(last) or "-", job.name))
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
            common.print_fields(job.to_json(tx), tx.scrub)
            _print_next_times(job)

    with_ledger(lambda ledger: ledger.read(show))


@app.command()
def runs(
    lookup: Lookup, limit: Annotated[int, typer.Option(min=1, max=history.KEPT_RUNS)] = 20, as_json: AsJson = False
) -> None:
    """List a job's latest runs, with the slots that were skipped or missed."""

    async def show(tx: Tx) -> None:
        job = await jobs.find(tx, lookup)
        found = await history.runs_of(tx, job, limit)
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
    from bot.runtimes.cron import run_by_hand

    settings = common.settings()

    async def start(ledger: Ledger) -> None:
        task = await ledger.write(run_by_hand, settings, await ledger.read(jobs.find, lookup))
        if as_json:
            print_json(task.to_json(settings.rules.people))
        else:
            print(f"Started {task.title}, as task {task.task_id}.")
        await common.warn_if_unserved(ledger, "the run")

    with_ledger(start, settings)


@app.command()
def enable(lookup: Lookup, as_json: AsJson = False) -> None:
    """Switch a job on. Slots from while it was off are not made up."""
    _switch(lookup, True, as_json)


@app.command()
def disable(lookup: Lookup, as_json: AsJson = False) -> None:
    """Switch a job off. A run that is going goes on."""
    _switch(lookup, False, as_json)


@app.command()
def rm(lookup: Lookup) -> None:
    """Remove a job and its history."""

    async def remove(tx: Tx) -> str:
        job = await jobs.find(tx, lookup)
        await jobs.remove(tx, job)
        return job.name

    print(f"Removed {with_ledger(lambda ledger: ledger.write(remove))}.")


def _switch(lookup: str, enabled: bool, as_json: bool) -> None:
    async def write(tx: Tx) -> CronJob:
        return await jobs.save(tx, replace(await jobs.find(tx, lookup), enabled=enabled))

    _report(write, as_json, "Enabled" if enabled else "Disabled", common.settings())


def _report(write: Callable[[Tx], Awaitable[CronJob]], as_json: bool, verb: str, settings: SettingsProvider) -> None:
    async def change(ledger: Ledger) -> None:
        job = await ledger.write(write)

        async def show(tx: Tx) -> None:
            print_json(job.to_json(tx) | {"nextRuns": _next_times(job)})

        if as_json:
            await ledger.read(show)
        else:
            print(f"{verb} {job.name} ({job.job_id}): {job.schedule}")
            _print_next_times(job)
        if job.next_run_at:
            await common.warn_if_unserved(ledger, "the job")

    with_ledger(change, settings)


def _next_times(job: CronJob) -> list[int]:
    return [job.next_run_at, *job.schedule.following(job.next_run_at, 2)] if job.next_run_at else []


def _print_next_times(job: CronJob) -> None:
    for position, instant in enumerate(_next_times(job)):
        print(f"{'' if position else 'Next:':<6}{job.schedule.written(instant)}")


def _session_target(written: str | None, payload: Payload, old: CronJob | None) -> str:
    if written is not None and not re.fullmatch(r"main|isolated|session:[\w.-]{1,64}", written):
        raise Invalid("--session is main, isolated or session:ID.")
    if written and written.startswith("session:") and payload.kind is not PayloadKind.MESSAGE:
        raise Invalid("--session session:ID keeps an agent's history, so it needs --message.")
    usual = "isolated" if payload.kind is PayloadKind.MESSAGE else "main"
    return written or (old.session_target if old and old.payload.kind is payload.kind else usual)


def _payload(given: dict[PayloadKind, str], old: CronJob | None, node: str) -> Payload:
    if old and not given:
        return old.payload
    if len(given) != 1 or not all(value.strip() for value in given.values()):
        raise Invalid(
            f"Say what to run, with one of {', '.join('--' + kind.replace('_', '-') for kind in PayloadKind)}."
        )
    ((kind, value),) = given.items()
    is_local = kind in (PayloadKind.COMMAND, PayloadKind.FLOW)
    timeout = old.payload.timeout if old else None
    return Payload(kind, value, str(Path.cwd()), timeout=timeout, node=node if is_local else "")


def _schedule(
    cron: str | None, every: str | None, at: str | None, tz: str | None, old: CronJob | None, now: int
) -> Schedule:
    from tzlocal import get_localzone_name

    zone = common.parsed(parse_zone, tz or (old.schedule.tz if old else get_localzone_name() or "UTC"), "--tz")
    given = sum(option is not None for option in (cron, every, at))
    if old and not given:
        return replace(old.schedule, tz=zone.key)
    if given != 1:
        raise Invalid("Say when, with one of --cron, --every and --at.")
    if at is not None:
        return Schedule(zone.key, start=common.parsed(lambda text: _instant(text, zone, now), at, "--at"))
    return (
        Schedule(zone.key, cron=" ".join(cron.split()))
        if cron is not None
        else Schedule(zone.key, every=common.duration(every, "--every"), start=now)
    )


def _instant(text: str, zone: ZoneInfo, now: int) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError as error:
        if "-" in text or ":" in text:
            why = "" if "isoformat" in str(error) else f" ({error})"
            raise ValueError(
                f"{text!r} is not a time{why}. Write it like '2027-03-01 09:00', or as a delay like 20m."
            ) from None
        return now + parse_duration(text.strip().removeprefix("+"))
    instants = [round(moment.timestamp() * SECOND)] if moment.tzinfo else instants_of(moment, zone)
    if len(instants) != 1:
        what = (
            "comes twice, when the clocks go back. Add its offset, as in +01:00"
            if instants
            else "is skipped when the clocks go forward"
        )
        raise ValueError(f"In {zone.key}, {text} {what}.")
    return instants[0]
