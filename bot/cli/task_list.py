"""`taskbell tasks list`. Scripts call it in loops, so it imports as little as it can."""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

import typer

from bot.cli import common, rules_cache
from bot.cli.common import AsJson
from bot.state_folder import StateFolder
from ledger.database import Ledger
from ledger.tasks import listing
from ledger.tasks.records import Runtime, Status, Task
from ledger.transaction import Tx
from taskbell_client.cli import task_text

_TABLE_ROWS = 50


@dataclass
class _Table:
    """Two are equal unless the second is worth drawing. In a pipe, the mere passing of time is not."""

    rows: list[tuple[str, ...]] = field(compare=False)
    total: int
    content: list[tuple[str, ...]]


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
    age = common.duration(since, "--since")

    def wanted(now: int) -> listing.Filter:
        return listing.Filter(runtime, status, session, None if age is None else now - age)

    async def stream(ledger: Ledger) -> None:
        now = ledger.clock()

        async def page(tx: Tx, size: int, after: tuple[int, int] | None) -> list[Task]:
            return await listing.page(tx, wanted(now), size, after)

        async def task_json(tx: Tx, task: Task) -> dict[str, object]:
            return task.to_json(tx.people)

        await common.stream_json(ledger, {"runtime": runtime, "status": status}, "tasks", page, task_json, limit)

    async def table(tx: Tx, most: int) -> _Table:
        found = await (listing.active_first if keep_drawing else listing.page)(tx, wanted(tx.now), most)
        total = await listing.count(tx, wanted(tx.now)) if len(found) == most else len(found)
        listed = [task.to_json(tx.people) for task in found]
        rows = [task_text.row(task, tx.now) for task in listed]
        return _Table(rows, total, rows if sys.stdout.isatty() else [task_text.row(task, 0) for task in listed])

    def draw(drawn: _Table) -> None:
        if_empty = "No tasks." if wanted(0) == listing.Filter() else "No tasks match."
        is_exact = listing.is_count_kept(wanted(0)) or drawn.total < listing.MOST_COUNTED
        common.print_listing(
            task_text.COLUMNS, drawn.rows, drawn.total, if_empty, task_text.LEAST_USEFUL_FIRST, is_exact=is_exact
        )

    async def watch(ledger: Ledger) -> None:
        from bot.cli import follow

        await follow.redraw_on_change(ledger, lambda tx: table(tx, limit or follow.rows_that_fit(_TABLE_ROWS)), draw)

    async def look() -> None:
        async with rules_cache.open_to_read(StateFolder.from_environment()) as ledger:
            if as_json:
                await stream(ledger)
            else:
                draw(await ledger.read(table, limit or _TABLE_ROWS))

    if keep_drawing:
        with suppress(KeyboardInterrupt):
            common.with_ledger(watch)
    else:
        asyncio.run(look())
