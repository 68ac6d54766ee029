"""Read a step file off the event loop, with a timeout."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from bot.runtimes.step_files.reading import read_plan
from bot.settings.provider import SettingsProvider
from ledger.errors import Invalid
from ledger.flows.plan import Plan

READ_SECONDS = 10

# A read on a hung mount cannot be interrupted, so no other is started for that file until it returns.
_abandoned: set[Path] = set()


async def load_plan(settings: SettingsProvider, path: Path, given: Mapping[str, str], cwd: Path) -> Plan:
    too_slow = Invalid(f"{path} could not be read within {READ_SECONDS}s. Is its disk or network mount answering?")
    if path in _abandoned:
        raise too_slow
    people, agents, result = settings.rules.people, settings.current.agents, Future[Plan]()

    def read() -> None:
        try:
            result.set_result(read_plan(path, given, people, cwd, agents))
        except Exception as error:
            result.set_exception(error)

    result.set_running_or_notify_cancel()
    # Not in the loop's pool of threads, which others need and which is waited for at exit.
    threading.Thread(target=read, name="step-file", daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(result), READ_SECONDS)
    except TimeoutError:
        _abandoned.add(path)
        result.add_done_callback(lambda _: _abandoned.discard(path))
        raise too_slow from None
