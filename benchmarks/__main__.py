"""Measure Taskbell against its baselines, and print the table."""

import argparse
import os
import platform
import sqlite3
import tempfile
import time
from collections.abc import Collection
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from benchmarks import growth, latency, pings, postgres, processes, throughput
from benchmarks.figures import HEADING
from benchmarks.run import Run
from bot.cli.serve import tune_garbage_collection

# In the order in which they run: `idle` wants fresh services, and `pruning` uses up the large ledger.
ROWS = {
    "lifecycles": throughput.lifecycles,
    "http": throughput.http,
    "pings": pings.rates,
    "postgres": postgres.in_process,
    "nodes": postgres.over_http,
    "send": latency.finish_to_send,
    "commands": processes.many_commands,
    "output": processes.much_output,
    "idle": processes.idle,
    "board": growth.board,
    "cli": growth.command_line,
    "start": growth.start_up,
    "sweep": growth.sweep,
    "page": growth.page,
    "launch": processes.launch,
    "draining": latency.draining,
    "pruning": latency.pruning,
}


async def print_table(names: Collection[str], scale: float) -> None:
    began = time.monotonic()
    print(HEADING)
    async with AsyncExitStack() as stack:
        run = Run(scale, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="taskbell-benchmark-"))), stack)
        for row in (row for name, row in ROWS.items() if name in names):
            async for figure in row(run):
                print(figure, flush=True)
    print(
        f"\n{time.monotonic() - began:.0f} s on {os.cpu_count()} cores, at a load average of {os.getloadavg()[1]:.1f}."
        f" Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Any of {', '.join(ROWS)}. By default, all.")
    parser.add_argument("--scale", type=float, default=1, help="A share of the full size, such as 0.1.")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}. The rows are {', '.join(ROWS)}.")
    if not 0 < arguments.scale <= 1:
        parser.error("the scale must be more than 0, and at most 1.")
    # The rows that run in this process, and their peers, get the service's own event loop and collector.
    tune_garbage_collection()
    uvloop.run(print_table(arguments.rows or ROWS, arguments.scale))


main()
