"""`taskbell history`: who did what."""

import csv
import json
import sys
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

import typer

from bot.cli import common, completion
from ledger.database import Ledger
from ledger.people import history as ledger_history
from ledger.people.history import Entry
from ledger.timing import SECOND
from taskbell_client.text import one_line

_PAGE = 500
_IN_A_TABLE = 50
_CSV_COLUMNS = ("at", "action", "by", "from", "job", "title", "ref", "values", "detail")
_STARTS_A_FORMULA = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def history(
    since: Annotated[str | None, typer.Option(metavar="D", help="Only this far back, such as 7d.")] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="PERSON", help="Only a person's, a group's or a guest's.", autocompletion=completion.people
        ),
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of a job, cron job or check.")] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=10**9, help="At most this many: 50 in the table, else all.")
    ] = None,
    as_json: common.AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
) -> None:
    """List who started, approved or stopped what."""
    if as_json and as_csv:
        raise typer.BadParameter("Choose one of --json and --csv.")
    span = common.duration(since, "--since")

    async def show(ledger: Ledger) -> None:
        earliest = 0 if span is None else ledger.clock() - span
        # The table reads one more than it shows, to learn whether there are older ones.
        most = limit if as_json or as_csv else (limit or _IN_A_TABLE) + 1
        if not (as_json or as_csv or limit) and by is None and job is None:
            newest, is_thinned = await ledger.read(ledger_history.overview, _IN_A_TABLE + 1, earliest)
            _print_table(newest, _IN_A_TABLE)
            if is_thinned:
                print("Earlier scheduled starts are left out. --job or --limit lists them.")
            return

        async def read(before: Entry | None, count: int) -> list[Entry]:
            size = _PAGE if most is None else min(most - count, _PAGE)
            return await ledger.read(ledger_history.page, size, before, since=earliest, by=by, job=job)

        async def entries(page: list[Entry]) -> AsyncIterator[Entry]:
            count = 0
            while page:
                for entry in page:
                    yield entry
                count += len(page)
                page = await read(page[-1], count)

        found = entries(await read(None, 0))  # A bad filter is refused before anything is printed.
        if as_json or as_csv:
            await (_print_json if as_json else _print_csv)(found)
        else:
            _print_table([entry async for entry in found], limit or _IN_A_TABLE)

    common.with_ledger(show)


def _print_table(entries: list[Entry], most: int) -> None:
    rows = [
        (
            common.local_time(entry.at)[:-3],
            entry.by or "-",
            entry.action,
            entry.source,
            entry.ref or "-",
            _what(entry),
        )
        for entry in entries[:most]
    ]
    common.print_listing(
        ("When", "Who", "Action", "From", "Id", "What"), rows, len(rows), "Nothing in the history.", drop=("Id", "From")
    )
    if entries[most:]:
        print("There are older ones. Use --limit, a filter, --json or --csv.")


def _what(entry: Entry) -> str:
    values = (one_line(f"{name}={value}", 80) for name, value in entry.values.items() if value)
    what = " ".join([entry.title, *(value for value in values if value not in entry.title)])
    return f"{what} · {entry.detail}" if entry.detail else what


async def _print_json(entries: AsyncIterator[Entry]) -> None:
    count = 0
    print('{"history": [', end="")
    async for entry in entries:
        print(f"{',' if count else ''}\n  {json.dumps(entry.to_json())}", end="")
        count += 1
    print(f'\n], "count": {count}}}')


async def _print_csv(entries: AsyncIterator[Entry]) -> None:
    # Every cell is quoted, or a spreadsheet that splits at semicolons could start a new cell within one.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    writer.writerow(_CSV_COLUMNS)
    async for entry in entries:
        cells = entry.to_json() | {
            "at": datetime.fromtimestamp(entry.at / SECOND, UTC).isoformat(timespec="seconds"),
            "values": json.dumps(entry.values, ensure_ascii=False) if entry.values else "",
        }
        writer.writerow(_as_text(cells[column] or "") for column in _CSV_COLUMNS)


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(_STARTS_A_FORMULA) else cell
