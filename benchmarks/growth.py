"""The same work on a large ledger and on a small one."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from benchmarks.figures import Figure, Sampler, medians, timed
from benchmarks.rig import Rig
from benchmarks.run import SMALL_LEDGER, Run
from bot.service import sweep as service_sweep
from tests.support.control_ui import UiClient


async def _compare(run: Run, work: str, rounds: int, samplers: list[Sampler], at_most: float | None = 1.5) -> Figure:
    large, small = await medians(run.rounds(rounds), *samplers)
    return Figure(f"{work}, {run.large_ledger:,} tasks", large, small, f"{SMALL_LEDGER:,} tasks", "ms", at_most)


async def board(run: Run) -> AsyncIterator[Figure]:
    yield await _compare(run, "`/tasks`", 100, [rig.seconds_to_board for rig in await run.filled()])


async def command_line(run: Run) -> AsyncIterator[Figure]:
    for command in ("tasks list", "status", "tasks audit"):
        samplers = [timed(partial(rig.taskbell, *command.split())) for rig in await run.filled()]
        yield await _compare(run, f"`{command}`", 5, samplers)


async def start_up(run: Run) -> AsyncIterator[Figure]:
    async def seconds_to_answer(rig: Rig) -> float:
        async def start() -> None:
            await rig.home.serve()
            (await rig.home.api.get("/healthz")).raise_for_status()

        await rig.home.stop()
        seconds = await timed(start)()
        await rig.connected()
        return seconds

    yield await _compare(run, "Start-up", 3, [partial(seconds_to_answer, rig) for rig in await run.filled()])


async def sweep(run: Run) -> AsyncIterator[Figure]:
    samplers = []
    for rig in await run.filled():
        ledger = await run.stack.enter_async_context(rig.settings().open_ledger())
        samplers.append(timed(partial(service_sweep.sweep, rig.settings(), ledger)))
    yield await _compare(run, "One sweep", 30, samplers)


async def page(run: Run) -> AsyncIterator[Figure]:
    readers: list[Callable[..., Awaitable[str]]] = []
    for rig in await run.filled():
        actor = await run.stack.enter_async_context(UiClient(rig.home))
        await actor.sign_in()
        readers.append(partial(actor.read, "/ui/tasks"))
    yield await _compare(run, "The Tasks page", 30, [timed(read) for read in readers])
    searches = [timed(partial(read, q="no such words")) for read in readers]
    yield await _compare(run, "A search there that finds nothing", 9, searches, at_most=None)
