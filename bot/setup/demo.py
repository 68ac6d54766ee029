"""A tour of the real service, on the console, in a scratch state folder."""

import asyncio
import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TypeVar

import psutil
from rich.console import Console

from adapters.console import ConsoleAdapter
from bot.errors import CommandError
from bot.logs import start_logging
from bot.runtimes.step_files.reading import read_plan
from bot.service.app import Service
from bot.settings.loading import TOKEN_VARIABLES
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder, write_private
from ledger.addresses import Origin
from ledger.database import Ledger
from ledger.delivery import lookup
from ledger.delivery.notices import Notice, NoticeKind
from ledger.directory import direct_session
from ledger.flows import engine, records
from ledger.flows.records import Flow
from ledger.tasks import listing
from ledger.tasks.ownership import Requester
from ledger.tasks.records import SERVICE, DeliveryStatus, Status, Task
from ledger.transaction import Tx

T = TypeVar("T")

_SETTINGS = "[people.you]\n\n[http]\nport = 0\n"
_TIMEOUT_SECONDS = 60
# Each script waits for a line of input, so that the tour keeps its order on a machine of any speed.
_BUILD = r"""for percent in 20 40 60; do printf '\rRendering pages %s%%' $percent; sleep 0.2; done; read _
printf '\rRendering pages 100%%\n'; echo 'Built 128 pages into site/'"""
_TESTS = """echo 'Running 42 tests'; read _
echo 'FAILED test_login: expected 200, got 500'; echo '1 failed, 41 passed'; exit 1"""
_MIGRATION = "echo 'Copying table orders'; read _"
_RELEASE = """name: Release 1.4
steps:
  - {id: build, run: echo shop-1.4.tar.gz}
  - {id: review, approval: "Ship this to production?", stdin: $build.stdout}
  - {id: ship, run: 'echo "Shipped $(cat)"', stdin: $build.stdout, when: $review.approved}
"""
_ASK = "taskbell ask 'Deploy?' && taskbell send 'Deployed the site'"
_BACKUP = "echo 'Saved snapshot 4f2a: 1.2 GiB'"


async def run_demo(stop_requested: asyncio.Event) -> None:
    with tempfile.TemporaryDirectory(prefix="taskbell-demo-") as scratch:
        # The user's own tokens and service must play no part in this.
        for variable in (*TOKEN_VARIABLES, "TASKBELL_URL", "TASKBELL_TOKEN", "TASKBELL_TASK_ID"):
            os.environ.pop(variable, None)
        os.environ["TASKBELL_STATE_DIR"] = scratch
        folder = StateFolder(Path(scratch))
        write_private(folder.settings, _SETTINGS)
        settings = SettingsProvider(folder)
        start_logging(settings.rules.scrub, logging.WARNING)
        console = ConsoleAdapter(reads_keyboard=False)
        service = Service(settings, console)
        async with service.running():
            tour = _Tour(service.ledger, console, folder)
            showing, stopping = asyncio.create_task(tour.show()), asyncio.create_task(stop_requested.wait())
            await asyncio.wait([showing, stopping], return_when=asyncio.FIRST_COMPLETED)
            showing.cancel()
            stopping.cancel()
            await tour.end_commands()
            with suppress(asyncio.CancelledError):
                await showing
        # The last step's supervisor outlives its result, and still writes in the folder.
        await asyncio.to_thread(psutil.wait_procs, psutil.Process().children(), _TIMEOUT_SECONDS)


class _Tour:
    def __init__(self, ledger: Ledger, console: ConsoleAdapter, folder: StateFolder) -> None:
        self._ledger = ledger
        self._console = console
        self._folder = folder
        self._screen = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._commands: dict[str, asyncio.subprocess.Process] = {}

    async def show(self) -> None:
        self._narrate("This is the real Taskbell service, with this terminal as its chat. Three commands start:")
        for label, script in (
            ("Build the site", _BUILD),
            ("Run the tests", _TESTS),
            ("Migrate the database", _MIGRATION),
        ):
            await self._start(label, script, "--to", "console")
        await self._until("Build the site", lambda task: task.percent == 60)
        await self._until("Run the tests", lambda task: bool(task.progress_summary))
        migration = await self._until("Migrate the database", lambda task: bool(task.progress_summary))
        self._narrate("\nThe board shows this chat's tasks:")
        await self._type("/tasks")
        self._narrate("When work ends, the result goes to where it was asked for:")
        for label in ("Build the site", "Run the tests"):
            self._release(label)
            await self._until(label, _is_delivered)
        self._narrate("Cancel stops a command and all that it started:")
        await self._type(f"/tasks cancel {migration.task_id}")
        await self._until("Migrate the database", _is_delivered)
        self._narrate("Work that names no chat reports through its session's heartbeat:")
        await self._start("Nightly backup", _BACKUP)
        print()
        await self._until("Nightly backup", _is_delivered)
        await self._show_a_question()
        await self._show_a_flow()
        await self._type("/tasks")
        if os.isatty(0) and os.isatty(1):
            self._narrate(
                f"Your turn: type /tasks, /tasks log {migration.task_id} or /tasks help. Ctrl-D ends the demo."
            )
            self._narrate(
                f"From another terminal, try: TASKBELL_STATE_DIR={self._folder.path} taskbell run -- sleep 20\n"
            )
            self._console.listen_to_keyboard()
            await self._console.keyboard_closed.wait()
            await self._console.enter("")
        self._narrate("To get this in a real chat, run `taskbell init`, and then `taskbell serve`.")

    async def end_commands(self) -> None:
        for label, process in self._commands.items():
            self._release(label)
            await process.wait()

    async def _show_a_question(self) -> None:
        self._narrate("Any script can ask a question, and send a message. In a real chat, a question has buttons:")
        self._screen.print(f"$ {_ASK}\n", style="cyan")
        taskbell = shlex.join([sys.executable, "-P", "-m", "bot"])
        script = await asyncio.create_subprocess_shell(
            f'taskbell() {{ {taskbell} "$@"; }}; {_ASK}',
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            question = await self._wait_for("Deploy?", lambda tx: _delivered_to_owner(tx, NoticeKind.APPROVAL))
            await self._type(f"/tasks approve {question.approval_id}")
            await self._wait_for("Deployed", lambda tx: _delivered_to_owner(tx, NoticeKind.MESSAGE))
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)
            raise
        finally:
            await script.wait()

    async def _show_a_flow(self) -> None:
        self._narrate("A flow runs its steps in order, and stops for an approval:")
        self._screen.print("$ taskbell tasks flow run release.yaml --to console\n", style="cyan")
        (path := self._folder.path / "release.yaml").write_text(_RELEASE)
        plan = read_plan(path, {}, self._ledger.rules().people, self._folder.path)
        requester = Requester(origin=Origin.parse("console"), created_by=SERVICE)
        flow = await self._ledger.write(engine.start, plan, requester)
        await self._until_notified(flow, NoticeKind.APPROVAL)
        flow = await self._ledger.read(records.get, flow.flow_id)
        await self._type(f"/tasks approve {flow.wait['approvalId']}")
        await self._until_notified(flow, NoticeKind.FLOW_RESULT)

    async def _start(self, label: str, script: str, *options: str) -> None:
        arguments = ["run", *options, "--label", label, "--"]
        self._screen.print(f"$ taskbell {shlex.join(arguments)} sh -c '…'", style="cyan")
        self._commands[label] = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "bot", *arguments, "sh", "-c", script),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _release(self, label: str) -> None:
        if stdin := self._commands[label].stdin:
            stdin.close()

    async def _type(self, line: str) -> None:
        self._screen.print(f"> {line}", style="cyan")
        await self._console.enter(line)

    async def _until(self, label: str, condition: Callable[[Task], bool]) -> Task:
        async def matching(tx: Tx) -> list[Task]:
            found = await listing.page(tx, listing.Filter(), 10)
            return [
                task for task in found if task.label == label and task.status is not Status.QUEUED and condition(task)
            ]

        return await self._wait_for(label, matching)

    async def _until_notified(self, flow: Flow, kind: NoticeKind) -> None:
        await self._wait_for(flow.title, lambda tx: lookup.delivered_for_flow(tx, flow.flow_id, kind))

    async def _wait_for(self, what: str, look: Callable[[Tx], Awaitable[list[T]]]) -> T:
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS), aclosing(self._ledger.changes()) as changes:
                async for _ in changes:
                    if found := await self._ledger.read(look):
                        return found[0]
        raise CommandError(f"The demo gave up waiting for “{what}”. `taskbell run -- true` may show why.")

    def _narrate(self, text: str) -> None:
        self._screen.print(text, style="bold")


async def _delivered_to_owner(tx: Tx, kind: NoticeKind) -> list[Notice]:
    return await lookup.delivered_in_session(tx, direct_session(tx.people.owner), kind)


def _is_delivered(task: Task) -> bool:
    return task.delivery_status is DeliveryStatus.DELIVERED
