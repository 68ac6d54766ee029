"""`taskbell run`, and the commands that go with it."""

import hashlib
import os
import shlex
import signal
import socket
from contextlib import closing, suppress
from functools import partial
from typing import Annotated

import typer

from bot.cli import common
from bot.cli.common import AsJson, Channel, For, To, print_json, warn
from bot.errors import CommandError, SettingsError
from bot.processes import caller_environment
from bot.supervisor import spool_recovery
from bot.supervisor.titles import default_title
from bot.supervisor.transports import LedgerTransport, connector
from ledger.addresses import Origin
from ledger.delivery import routing
from ledger.tasks.attempts import LEASE
from ledger.tasks.records import NotifyPolicy
from ledger.text import clip, plural
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.location import service_in_environment
from taskbell_client.run import Run
from taskbell_client.transport import Json, Refused, ReportError, Transport, Unreachable


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The command and its arguments.")],
    to: To = None,
    channel: Channel = None,
    person: For = None,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="The session whose board shows it.")] = None,
    label: Annotated[str | None, typer.Option(metavar="TEXT", help="The title.")] = None,
    notify: Annotated[NotifyPolicy, typer.Option(help="What to tell.")] = NotifyPolicy.DONE_ONLY,
    timeout: Annotated[str | None, typer.Option(metavar="D", help="Stop it after this long, such as 30m.")] = None,
    kill_after: Annotated[
        str | None, typer.Option(metavar="D", help="The time from TERM to KILL. By default, 5s.")
    ] = None,
    attach: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Send these files with the result.")] = None,
    only_failures: Annotated[
        bool,
        typer.Option(
            "--only-failures", help="For a crontab line: tell only failures, ever more rarely, and the recovery."
        ),
    ] = False,
    expect_every: Annotated[
        str | None, typer.Option(metavar="D", help="Tell once if this label has not run for this long. 0 ends that.")
    ] = None,
) -> None:
    """Run a command as a task, and tell a chat when it ends."""
    from bot.supervisor.child import fill_closed_streams
    from bot.supervisor.tracked_command import Job, TrackedCommand

    fill_closed_streams()
    settings = common.settings()
    scrub, line = settings.rules.scrub, shlex.join(command)
    job = Job(
        command,
        caller_environment(),
        common.duration(timeout, "--timeout"),
        common.duration(kill_after, "--kill-after"),
        attach or (),
    )
    expected, tracked = common.duration(expect_every, "--expect-every"), Run({}, service_in_environment())
    tracked.request = {
        "task": clip(scrub(line), 4000),
        "label": clip(scrub(label or default_title(command)), 200),
        # Without a label, two crontab lines could share a title, and one's success would hide the other's failure.
        "sourceId": None if label else hashlib.sha256(os.fsencode(line)).hexdigest()[:12],
        "runId": tracked.key,
        "requesterOrigin": common.origin(channel, to).to_json() or None,
        "requestedBy": person,
        "requesterSessionKey": session,
        "notifyPolicy": notify,
        "onlyFailures": only_failures,
        "expectEverySeconds": expected and expected / SECOND,
        "leaseSeconds": LEASE / SECOND,
        "timeoutSeconds": job.timeout / SECOND if job.timeout else None,
        "host": socket.gethostname(),
    }
    if only_failures and _is_on_an_ephemeral_host():
        tracked.request["ephemeralHost"] = True
    try:
        ending = TrackedCommand(settings, job, tracked, warn).run(partial(_announce, only_failures=only_failures))
    except Refused as refusal:
        warn(f"{refusal} The command was not run.")
        raise typer.Exit(2 if refusal.status == 400 else 1) from None
    if ending.exit_code == 128 + signal.SIGINT and signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        # A shell leaves a loop only if the command really died of the Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise typer.Exit(ending.exit_code)


def progress(
    text: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="What is going on.")] = None,
    percent: Annotated[float | None, typer.Option(min=0, max=100, help="How far along it is.")] = None,
    as_json: AsJson = False,
) -> None:
    """Report progress from inside `taskbell run`."""
    task_id = os.environ.get("TASKBELL_TASK_ID")
    if not task_id:
        raise typer.BadParameter("This works inside `taskbell run`, which sets TASKBELL_TASK_ID.")
    try:
        settings = common.settings()
        body = {"text": clip(settings.rules.scrub(" ".join(text or ())), 2000), "percent": percent}
        with closing(connector(settings)(service_in_environment())) as transport:
            task = transport.report(task_id, "progress", body)
    except (ReportError, SettingsError) as error:
        # Not a failure, which under `set -e` would stop the very work that it reports on.
        warn(f"The progress was not recorded. {error}")
        return
    if as_json:
        print_json(task)


def flush(as_json: AsJson = False) -> None:
    """Send the results that could not be handed to the ledger when their commands ended."""
    settings = common.settings()
    flushed = spool_recovery.flush(settings, renewed=service_in_environment())
    if as_json:
        print_json(
            {
                "sent": flushed.sent,
                "waiting": flushed.waiting,
                "problems": flushed.problems,
                "setAside": flushed.set_aside,
            }
        )
    else:
        print(
            f"Sent {plural(flushed.sent, 'result')}." if flushed.sent or flushed.waiting else "No results are waiting."
        )
        for problem in dict.fromkeys(flushed.problems):
            warn(problem)
    if flushed.waiting:
        raise CommandError(f"{plural(flushed.waiting, 'result')} still waiting in {settings.folder.spool}.")


def _is_on_an_ephemeral_host() -> bool:
    """CI services set the first variable, and Kubernetes the second."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false") or "KUBERNETES_SERVICE_HOST" in os.environ


def _announce(task: Json, transport: Transport, *, only_failures: bool) -> None:
    parts = task.get("requesterOrigin", {})
    origin = Origin(parts.get("channel"), parts.get("to"), parts.get("accountId"), parts.get("threadId"))
    destination, trouble = str(origin) if origin.names_a_place else task["requesterSessionKey"], None
    if isinstance(transport, LedgerTransport):
        with suppress(Unreachable):
            address, trouble = transport.read(_prospects, origin, task["requesterSessionKey"])
            destination = address or destination
    if os.isatty(2):
        told = "silent" if task["notifyPolicy"] == NotifyPolicy.SILENT else f"the result goes to {destination}"
        warn(f"task {task['taskId']}, {f'failures go to {destination}' if only_failures else told}")
    if trouble:
        warn(trouble)


async def _prospects(tx: Tx, origin: Origin, session_key: str) -> tuple[str | None, str | None]:
    """Where the result would go as things stand, and what would keep it from getting there."""
    key = tx.people.stored_key(session_key)
    address = await routing.likely_address(tx, origin, key)
    trouble = await common.obstacle(tx, "the result", Origin.of_address(address) if address else origin)
    return str(address) if address else None, trouble
