"""`taskbell tasks`: look at tasks and act on them, with the service up or down."""

import asyncio
import codecs
import json
import shutil
import sys
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import IO, Annotated

import typer

from bot.cli import common, follow
from bot.cli.common import AsJson, Lookup, print_json, with_ledger
from bot.cli.task_list import TABLE_ROWS, Table, TaskList
from bot.operations import task_details, task_logs, views
from bot.operations.access import COMMAND_LINE
from bot.operations.cancel import cancel
from bot.operations.lookup import find_to_change
from bot.operations.notify import set_policy
from bot.presentation import cards, phrases
from ledger.database import Ledger
from ledger.delivery import results
from ledger.directory import UNCLAIMED
from ledger.flows.lookup import find_task_or_flow
from ledger.tasks import creation, files
from ledger.tasks import lookup as lookups
from ledger.tasks.records import NotifyPolicy, Runtime, Status, Task
from ledger.timing import SECOND
from ledger.transaction import Tx
from taskbell_client.cli import task_text

app = typer.Typer(help="List tasks, and act on them.")


@app.callback(invoke_without_command=True)
@app.command("list")
def list_tasks(
    context: typer.Context,
    runtime: Annotated[Runtime | None, typer.Option(help="Only this kind of work.")] = None,
    status: Annotated[Status | None, typer.Option(help="Only this status.")] = None,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="Only this session's.")] = None,
    since: Annotated[str | None, typer.Option(metavar="D", help="Only those made in the last D, such as 2h.")] = None,
    limit: common.Limit = None,
    keep_drawing: Annotated[bool, typer.Option("--watch", help="Keep the table up to date, until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first."""
    if context.invoked_subcommand:
        if any((runtime, status, session, since, limit, keep_drawing, as_json)):
            raise typer.BadParameter(f"Put the options after `{context.invoked_subcommand}`.")
        return
    if keep_drawing and as_json:
        raise typer.BadParameter("It draws a table, so leave out --json.", param_hint="--watch")
    wanted = TaskList(runtime, status, session, common.duration(since, "--since"), limit, as_json)
    if not keep_drawing:
        wanted.print()
        return

    async def table(tx: Tx) -> Table:
        return await wanted.table(tx, limit or follow.rows_that_fit(TABLE_ROWS), active_first=True)

    def content(table: Table) -> object:
        """Give what must change for a redraw. In a pipe, the mere passing of time is not worth another table."""
        now = table.now if sys.stdout.isatty() else 0
        return [task_text.row(task, now) for task in table.tasks], table.total

    with suppress(KeyboardInterrupt):
        with_ledger(lambda ledger: follow.redraw_on_change(ledger, table, wanted.draw, content))


@app.command()
def show(lookup: Lookup, as_json: AsJson = False) -> None:
    """Show one task, with its timeline."""

    async def show(tx: Tx) -> None:
        task = await lookups.find(tx, lookup)
        if as_json:
            print_json(await views.task_in_full(tx, task))
        else:
            await _print_task(tx, task)

    with_ledger(lambda ledger: ledger.read(show))


@app.command("cancel")
def cancel_task(lookup: Lookup, as_json: AsJson = False) -> None:
    """Cancel a task and its children, and stop their work."""

    async def change(tx: Tx) -> Task:
        return (await cancel(tx, COMMAND_LINE, lookup, lookups.find)).require_cancelled()

    _change(change, as_json, lambda task: f"Cancelled {task.task_id} ({task.title}).")


@app.command()
def notify(
    lookup: Lookup,
    policy: Annotated[NotifyPolicy, typer.Argument(metavar="POLICY", help="When to notify.")],
    as_json: AsJson = False,
) -> None:
    """Change when a task notifies: at its end, at every change, or never."""
    _change(
        lambda tx: set_policy(tx, COMMAND_LINE, lookup, policy, lookups.find),
        as_json,
        lambda task: f"{task.task_id} ({task.title}) is now {task.notify_policy}.",
    )


@app.command("retry")
def retry_task(lookup: Lookup, as_json: AsJson = False) -> None:
    """Retry a task that the service started. For a flow's step, the flow resumes from that step."""
    from bot.operations.retry import retry

    settings = common.settings()

    async def start(ledger: Ledger) -> None:
        await follow.give_up_own_place(ledger)
        started = await retry(ledger, settings, COMMAND_LINE, lookup, find_task_or_flow)
        if as_json:
            print_json(started.to_json(ledger.rules().people))
        else:
            print(f"Retrying {started.title}, as {started.ref}.")
        await common.warn_if_unserved(ledger, "it")

    with_ledger(start, settings)


@app.command()
def redeliver(lookup: Lookup, as_json: AsJson = False) -> None:
    """Send a task's result again."""

    async def change(tx: Tx) -> Task:
        return await results.redeliver(tx, await find_to_change(tx, COMMAND_LINE, lookup, lookups.find))

    _change(
        change,
        as_json,
        lambda task: f"The result of {task.task_id} ({task.title}) is queued to be sent.",
    )


@app.command()
def log(
    lookup: Lookup,
    file: Annotated[str, typer.Option(metavar="NAME", help="Print this attachment instead.")] = files.LOG,
    as_json: AsJson = False,
) -> None:
    """Print a task's log. While it runs, that is the latest output."""
    if as_json and file != files.LOG:
        raise typer.BadParameter("An attachment is printed as it is, so leave out --json.", param_hint="--file")

    async def print_log(ledger: Ledger) -> None:
        task = await ledger.read(lookups.find, lookup)
        with await task_logs.shown_copy(ledger, task, file) as copy:
            if as_json:
                _print_log_as_json(task, copy)
            elif file != files.LOG or task_logs.size_of(copy):
                shutil.copyfileobj(copy, sys.stdout.buffer)
            else:
                common.warn(f"Task {task.task_id} has no log{' yet' if task.status.is_active else ''}.")

    with_ledger(print_log)


def _print_log_as_json(task: Task, log: IO[bytes]) -> None:
    """Print what `print_json` would, without holding the whole log in memory."""
    before, _, after = json.dumps({"taskId": task.task_id, "status": task.status, "log": ""}, indent=2).rpartition('"')
    print(before, end="")
    for text in codecs.iterdecode(iter(partial(log.read, files.CHUNK_BYTES), b""), "utf-8"):
        print(json.dumps(text)[1:-1], end="")
    print(f'"{after}')


@app.command()
def wait(
    lookup: Lookup,
    timeout: Annotated[
        str | None, typer.Option(metavar="D", help="Give up after this long, with exit code 124.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a task to end. Exits 0 only if it succeeded."""
    give_up_after = common.duration(timeout, "--timeout")

    async def wait(ledger: Ledger) -> Task:
        task = await ledger.read(lookups.find, lookup)

        async def as_it_stands(tx: Tx) -> Task:
            return await creation.continuation(tx, await lookups.find(tx, task.task_id))

        try:
            async with (
                asyncio.timeout(give_up_after / SECOND if give_up_after else None),
                aclosing(follow.readings(ledger, as_it_stands)) as states,
            ):
                async for task in states:
                    if not task.status.is_active:
                        break
        except TimeoutError:
            common.warn(f"Task {task.task_id} is still {task.status}.")
        if as_json:
            print_json(task.to_json(ledger.rules().people))
        elif not task.status.is_active:
            print(f"{task.task_id} ({task.title}) {phrases.outcome(task.status, task.duration(ledger.clock()))}.")
        return task

    status = with_ledger(wait).status
    raise typer.Exit(124 if status.is_active else 0 if status is Status.SUCCEEDED else 1)


def _change(change: Callable[[Tx], Awaitable[Task]], as_json: bool, done: Callable[[Task], str]) -> None:
    async def write(tx: Tx) -> str:
        task = await change(tx)
        return json.dumps(task.to_json(tx.people), indent=2) if as_json else done(task)

    print(with_ledger(lambda ledger: ledger.write(write)))


async def _print_task(tx: Tx, task: Task) -> None:
    better = {
        "Reports to": str(task.origin).removesuffix("@default") if task.origin else "",
        "Asked by": "" if task.requested_by == UNCLAIMED else tx.people.name_of(task.requested_by),
        "Delivery": await task_details.delivery(tx, task),
        "Comes from": "",
        await task_details.relation_to_parent(tx, task): task.parent_task_id or "",
    }
    if await cards.kind(tx, task) == "job":
        better["Kind"] = "job"
    heading = phrases.joined(phrases.heading(task.status, task.title, task.error), phrases.state(task, tx.now))
    print(task_text.page(await views.task_in_full(tx, task), heading, better))
