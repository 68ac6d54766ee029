"""Keep the search index up with the tasks."""

import time

from ledger.database import Ledger
from ledger.tasks import search_index

_SECONDS_A_SWEEP = 5  # A long history is indexed over several sweeps, newest first, so that none of them is held up.


async def index_new_tasks(ledger: Ledger, seconds: float = _SECONDS_A_SWEEP) -> None:
    stop_at = time.monotonic() + seconds
    while time.monotonic() < stop_at and (number := await ledger.read(search_index.next_to_build)) is not None:
        if built := await ledger.read(search_index.build, number):
            await ledger.write(search_index.store, built)
