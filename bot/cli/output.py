"""Print lists and errors. It loads neither the option parser nor the settings, so that a quick list can use it."""

import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from bot.errors import CommandError, SettingsError
from ledger.database import Ledger
from ledger.errors import Invalid, LedgerError
from ledger.tasks.records import Task
from ledger.transaction import Tx
from taskbell_client.cli.streams import describe
from taskbell_client.cli.streams import warn as warn
from taskbell_client.cli.tables import print_table

if TYPE_CHECKING:
    from ledger.flows.records import Flow

Listed = TypeVar("Listed", Task, "Flow")

_PAGE = 200


async def stream_json(
    ledger: Ledger,
    filters: Mapping[str, Any],
    key: str,
    page: Callable[[Tx, int, tuple[int, int] | None], Awaitable[list[Listed]]],
    as_json: Callable[[Tx, Listed], Awaitable[Any]],
    limit: int | None,
) -> None:
    """Print a list a page at a time, with its count last. No read stays open while the output is blocked."""

    async def read(tx: Tx, size: int, after: tuple[int, int] | None) -> list[tuple[Listed, Any]]:
        return [(each, await as_json(tx, each)) for each in await page(tx, size, after)]

    count, found = 0, await ledger.read(read, min(limit or _PAGE, _PAGE), None)
    print(f'{json.dumps(filters)[:-1]}, "{key}": [', end="")
    while found:
        for _, values in found:
            print(f"{',' if count else ''}\n  {json.dumps(values)}", end="")
            count += 1
        last, size = found[-1][0], _PAGE if limit is None else min(limit - count, _PAGE)
        found = await ledger.read(read, size, (last.created_at, last.seq))
    print(f'\n], "count": {count}}}')


def print_listing(
    columns: Sequence[str],
    rows: Sequence[Sequence[str]],
    total: int,
    if_empty: str,
    drop: Sequence[str] | None = None,
    *,
    is_exact: bool = True,
) -> None:
    """Print a table, and say how many rows were left out.

    `drop` names the columns that a narrow screen may go without, least useful first.
    """
    if rows:
        print_table(columns, rows, drop)
    else:
        print(if_empty)
    if total > len(rows):
        print(f"+{total - len(rows)} more{'' if is_exact else ', at least'}. Use --limit, a filter, or --json.")
    elif not is_exact:
        print("There may be more. Use --limit, a filter, or --json.")


@contextmanager
def errors_as_sentences() -> Iterator[None]:
    """End the program with one sentence and an exit code, in place of a traceback."""
    try:
        yield
    except (LedgerError, CommandError, SettingsError) as error:
        warn(str(error))
        sys.exit(2 if isinstance(error, Invalid | SettingsError) else 1)
    except UnicodeEncodeError:
        warn("An argument is not valid UTF-8 text.")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(1)  # A usual exit would flush into the closed pipe, and complain.
    except OSError as error:
        warn(describe(error))
        sys.exit(1)
