"""`python -m tests.chaos`: one service on SQLite, or with `--nodes`, several on a PostgreSQL server of their own."""

import argparse
import asyncio
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from tests.chaos.nodes import run_on_nodes
from tests.chaos.run import Chaos
from tests.support.home import FAKES
from tests.support.nodes import homes_in


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=50, help="each ends in a kill, a freeze or a database crash")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--nodes", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        homes = await stack.enter_async_context(homes_in(folder, options.nodes))
        fakes = {name: await stack.enter_async_context(fake()) for name, fake in FAKES.items()}
        given = homes, fakes, options.seed, options.tasks, options.rounds
        report = await (Chaos(*given).run() if options.nodes == 1 else run_on_nodes(*given))
    print(f"{report}\n{'Seconds':<24}{time.monotonic() - began:.0f}")
    return 0 if report.kept_the_promise else 1


sys.exit(asyncio.run(main()))
