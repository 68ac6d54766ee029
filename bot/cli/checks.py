"""`taskbell checks`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from uuid import uuid4

import typer

from bot.cli import check_options, common, ping_keys
from bot.cli.common import AsJson, print_json, with_ledger
from bot.operations import checks
from bot.operations.access import COMMAND_LINE
from bot.operations.checks import CheckView
from bot.operations.service_url import base_url
from bot.presentation.check_cards import responses_to, when_due
from bot.presentation.phrases import joined
from ledger.addresses import Origin
from ledger.checks import definitions, listing, recipients, records
from ledger.checks.records import Check, State
from ledger.database import Ledger
from ledger.errors import Conflict
from ledger.tasks.ownership import Requester
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.text import one_line, plural

app = typer.Typer(help="Watch recurring work, and alert until someone takes its failures.", no_args_is_help=True)

Lookup = Annotated[str, typer.Argument(metavar="NAME", help="The check's name or id.")]
_RUNS_SHOWN = 10
_DOWN_IN_STATUS = 5


def _text(metavar: str, help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text)


def save(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The check's name.")],
    every: Annotated[str | None, _text("D", "A run is due this long after the last. 0 for no schedule.")] = None,
    cron: Annotated[str | None, _text("EXPR", "Or: runs are due as in a crontab: '0 3 * * *'.")] = None,
    tz: Annotated[str | None, _text("ZONE", "The time zone. By default, this machine's.")] = None,
    grace: Annotated[
        str | None, _text("D", "How late a run may be. By default a tenth of the time between, to 1h.")
    ] = None,
    max_run: Annotated[str | None, _text("D", "How long a run may take. It is not stopped. 0 for no limit.")] = None,
    after_failures: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**6, help="Failures in a row that take it down. By default, 1."),
    ] = None,
    to: Annotated[str | None, _text("ADDRESS", "Where to send its alerts. By default, your DM.")] = None,
    channel: common.Channel = None,
    person: common.For = None,
    remind_every: Annotated[
        str | None, _text("D", "Repeat an alert this often. By default 1d, and 0 for never.")
    ] = None,
    escalate: Annotated[
        list[str] | None, _text("D=WHO", "Alert a person, group or address if nobody takes it in D. '' clears them.")
    ] = None,
    owner: Annotated[
        list[str] | None,
        _text("WHO", "A person or group who may mute it, and read and retry its runs. '' clears them."),
    ] = None,
    uuid: Annotated[str | None, _text("UUID", "The UUID of its ping URL, to keep one that you have.", "--uuid")] = None,
    new_uuid: Annotated[bool, typer.Option("--new-uuid", help="For edit: replace its ping URL.")] = False,
    new_name: Annotated[str | None, _text("TEXT", "For edit: another name.", "--name")] = None,
    forget_host: Annotated[str | None, _text("HOST", "For edit: drop the failures of a machine that is gone.")] = None,
    as_json: AsJson = False,
) -> None:
    is_new = context.command.name == "add"
    if is_new and (new_uuid or new_name is not None or forget_host is not None):
        raise typer.BadParameter("--new-uuid, --name and --forget-host are for `taskbell checks edit`.")
    if uuid is not None and new_uuid:
        raise typer.BadParameter("Give --uuid or --new-uuid, and not both.")
    place = None if to is None and channel is None else common.origin(channel, to or None)

    async def write(tx: Tx) -> Check:
        old = None if is_new else await checks.find(tx, COMMAND_LINE, name)
        if old and old.job_id and any(each is not None for each in (every, cron, tz, grace, place, person, new_name)):
            raise Conflict(
                f"{old.name} takes its name, schedule, requester and chat from its cron job. "
                f"Change those with: taskbell cron edit {old.job_id}"
            )
        given = {
            "name": new_name,
            "grace": common.duration(grace, "--grace"),
            "after_failures": after_failures,
            "remind_every": common.duration(remind_every, "--remind-every"),
            "escalations": escalate and check_options.escalations(tx.people, escalate),
            "owners": owner and tuple(tx.people.references(filter(None, owner))),
            "uuid": str(uuid4()) if new_uuid else None if uuid is None else definitions.parse_uuid(uuid),
            "hosts": check_options.hosts_without(old, forget_host) if old and forget_host is not None else None,
        }
        settings: dict[str, Any] = {field: value for field, value in given.items() if value is not None}
        settings |= check_options.schedule(every, cron, tz, old)
        if max_run is not None:
            settings["max_run"] = common.duration(max_run, "--max-run") or None
        person_id = tx.people.require(person).id if person else old.requested_by if old else None
        origin = place if place is not None else old.origin if old else Origin()
        requester = Requester(origin=origin, person_id=person_id)
        if old is None:
            return await definitions.add(tx, name, requester, **settings)
        return await definitions.edit(
            tx, old, requester if person or place is not None else None, is_automatic=False, **settings
        )

    provider = common.settings()

    async def save_and_show(ledger: Ledger) -> None:
        check = await ledger.write(write)
        if not as_json:
            print(f"{'Added' if is_new else 'Changed'} {check.name}.")
        await ledger.read(_show, check.check_id, await ledger.read(base_url, provider), as_json)
        escalated = (recipients.origin_of(step.recipient) for step in check.escalations)
        await common.warn_if_unserved(ledger, "its alerts", check.origin, *escalated)

    with_ledger(save_and_show, provider)


app.command("add", help="Add a check, and print its ping URL.")(save)
app.command("ping-key")(ping_keys.ping_key)
app.command("edit", help="Change a check. A changed schedule counts from now.")(save)


@app.command("list")
def list_checks(
    state: Annotated[State | None, typer.Option(help="Only checks in this state.")] = None,
    limit: common.Limit = None,
    as_json: AsJson = False,
) -> None:
    """List the checks, trouble first."""
    provider = common.settings()

    async def show(tx: Tx) -> None:
        views = await checks.views_of(tx, await listing.page(tx, state=state, limit=limit or (None if as_json else 50)))
        if as_json:
            url = await base_url(tx, provider)
            print_json({"checks": [view.to_json(tx, url) for view in views]})
            return
        counts = await listing.counts(tx)
        rows = [
            (
                one_line(tx.scrub(view.check.name), 40),
                joined(
                    view.state, view.check.acknowledged_by and "acknowledged", "muted" * view.check.is_muted(tx.now)
                ),
                view.schedule or "-",
                when_due(view.due_at, tx.now).removeprefix("next run ") or "-",
                view.reason,
            )
            for view in views
        ]
        if_empty = f"No check is {state}." if state else "No checks. Add one with: taskbell checks add NAME --every 1d"
        total = counts.by_state[state] if state else counts.total
        common.print_listing(("Name", "State", "Schedule", "Next", "Reason"), rows, total, if_empty)

    with_ledger(lambda ledger: ledger.read(show), provider)


@app.command()
def show(name: Lookup, as_json: AsJson = False) -> None:
    """Show one check, with its latest runs."""
    provider = common.settings()

    async def read(tx: Tx) -> None:
        check = await checks.find(tx, COMMAND_LINE, name)
        await _show(tx, check.check_id, await base_url(tx, provider), as_json)

    with_ledger(lambda ledger: ledger.read(read), provider)


@app.command()
def rm(name: Lookup) -> None:
    """Remove a check and its history."""

    async def remove(tx: Tx) -> str:
        check = await checks.find(tx, COMMAND_LINE, name)
        if check.job_id:
            raise Conflict(f"{check.name} follows a cron job. Remove both with: taskbell cron rm {check.job_id}")
        await definitions.remove(tx, check)
        return check.name

    print(f"Removed {with_ledger(lambda ledger: ledger.write(remove))}.")


@app.command()
def confirm(
    names: Annotated[list[str] | None, typer.Argument(metavar="NAME...", help="The checks' names or ids.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Confirm those of all checks.")] = False,
) -> None:
    """Let ping URLs that came back with a backup work again."""
    if bool(names) == every:
        raise typer.BadParameter("Name the checks, or give --all.")

    async def write(tx: Tx) -> int:
        named = [await checks.find(tx, COMMAND_LINE, name) for name in names] if names else None
        return await definitions.confirm(tx, named)

    count = with_ledger(lambda ledger: ledger.write(write))
    print(f"Confirmed {plural(count, 'ping URL')}." if count else "No ping URL was waiting to be confirmed.")


@app.command()
def ack(name: Lookup, as_json: AsJson = False) -> None:
    """Take a check that is down, which ends its reminders."""
    _respond(name, as_json, lambda tx, check: checks.acknowledge(tx, COMMAND_LINE, check))


@app.command()
def mute(
    name: Lookup,
    duration: Annotated[str | None, typer.Argument(metavar="D", help="For how long. By default, 1d.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send no alerts about a check for a time."""
    length = common.duration(duration, "D")
    _respond(name, as_json, lambda tx, check: checks.mute(tx, COMMAND_LINE, check, length))


@app.command()
def unmute(name: Lookup, as_json: AsJson = False) -> None:
    """End a check's mute."""
    _respond(name, as_json, lambda tx, check: checks.unmute(tx, COMMAND_LINE, check))


async def print_status(tx: Tx, counts: listing.Counts) -> None:
    """Print the checks' part of `taskbell status`."""
    print("Checks", joined(str(counts), f"{counts.muted} muted" if counts.muted else ""))
    for view in await checks.views_of(tx, await listing.page(tx, state=State.DOWN, limit=_DOWN_IN_STATUS)):
        name, taken = one_line(tx.scrub(view.check.name), 40), responses_to(view.check, tx.now)
        print(f"  down {name}: {joined(view.reason, taken)}")
    if (more := counts.by_state[State.DOWN] - _DOWN_IN_STATUS) > 0:
        print(f"  +{more} more. Run: taskbell checks list")


def _respond(name: str, as_json: bool, respond: Callable[[Tx, Check], Awaitable[str]]) -> None:
    provider = common.settings()

    async def write(tx: Tx) -> tuple[str, str]:
        check = await checks.find(tx, COMMAND_LINE, name)
        return check.check_id, await respond(tx, check)

    async def write_and_show(ledger: Ledger) -> None:
        check_id, message = await ledger.write(write)
        if as_json:
            await ledger.read(_show, check_id, await ledger.read(base_url, provider), as_json)
        else:
            print(message)

    with_ledger(write_and_show, provider)


async def _show(tx: Tx, check_id: str, url: str, as_json: bool) -> None:
    (view,) = await checks.views_of(tx, [await records.get(tx, check_id)])
    check, values = view.check, view.to_json(tx, url)
    if as_json:
        print_json(values)
        return
    lines = {
        "Check": f"{values['name']} ({check.check_id})",
        "State": joined(view.state, responses_to(check, tx.now)),
        "Reason": view.reason,
        "Schedule": view.schedule or "none, so a missed run goes unnoticed",
        "Due": view.due_at
        and joined(check.written(view.due_at), when_due(view.due_at, tx.now).removeprefix("next run ")),
        "Last good": check.last_good_at and check.written(check.last_good_at),
        "Down on": _conditions(view),
        "Alerts": _alerting(tx, check),
        "Owners": ", ".join(values["owners"]),
        "Command": one_line(view.command, 300),
        "Ping URL": values["pingUrl"],
        "Restored": check.unconfirmed and f"Its URL is refused until you run: taskbell checks confirm {check.check_id}",
    }
    for label, text in lines.items():
        if text:
            print(f"{label + ':':<11}{text}")
    if runs := check.runs[: -_RUNS_SHOWN - 1 : -1]:
        print()
        rows = [
            (
                check.written(run.ended_at),
                run.status,
                spell_duration(run.duration) if run.duration else "-",
                run.task_id,
                tx.scrub(run.reason),
            )
            for run in runs
        ]
        common.print_listing(("Ended", "Status", "Took", "Task", "Reason"), rows, len(rows), "")


def _conditions(view: CheckView) -> str:
    check = view.check
    return joined(
        f"{plural(check.after_failures, 'failure')} in a row" if check.after_failures > 1 else "a failure",
        f"a run more than {spell_duration(check.grace)} late" if check.has_schedule else "",
        f"a run longer than {spell_duration(check.max_run)}" if check.max_run else "",
    )


def _alerting(tx: Tx, check: Check) -> str:
    return joined(
        f"to {check.origin or tx.people.name_of(check.requested_by)}",
        f"repeated every {spell_duration(check.remind_every)}" if check.remind_every else "not repeated",
        *(
            f"after {spell_duration(step.after)} to {recipients.shown(tx.people, step.recipient)}"
            for step in check.escalations
        ),
    )
