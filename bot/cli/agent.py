"""`taskbell agent`."""

from contextlib import aclosing
from functools import partial
from typing import Annotated

import typer

from bot.cli import common, follow
from bot.cli.common import AsJson, print_json, warn, with_ledger
from bot.errors import CommandError
from bot.operations import history, views
from bot.operations.access import COMMAND_LINE
from bot.operations.cancel import cancel
from ledger.agents import sessions
from ledger.database import Ledger
from ledger.directory import People, direct_session
from ledger.people.history import TERMINAL, Action
from ledger.tasks import lookup
from ledger.tasks import records as tasks
from ledger.tasks.attempts import Pool
from ledger.tasks.creation import NewTask
from ledger.tasks.ownership import Requester
from ledger.tasks.records import MAIN, SERVICE, NotifyPolicy, Status, Task
from ledger.transaction import Tx


def agent(
    message: Annotated[str, typer.Option(metavar="TEXT", help="What to say.")],
    name: Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Which agent. By default, main.")] = None,
    session: Annotated[
        str | None, typer.Option(metavar="KEY", help="The chat's session. By default, the owner's DM.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run one turn of an agent through the service, and print its answer."""
    from bot.runtimes import prompts

    settings = common.settings()
    name = name or prompts.default_agent(settings)

    async def start(tx: Tx) -> Task:
        prompts.agent_named(settings, name)
        if await views.running_service(tx) is None:
            raise CommandError(
                "No service is running on this ledger, and agents run in it. Start one with: taskbell serve"
            )
        key = tx.people.checked_key(session) if session else direct_session(tx.people.owner)
        shared = (await sessions.ensure(tx, key, MAIN, sessions.SessionKind.CHAT)).session_key if name == MAIN else None
        new = NewTask(
            message,
            Requester(session_key=key, created_by=SERVICE),
            notify_policy=NotifyPolicy.SILENT,
            agent_id=name,
            child_session_key=shared,
        )
        task = await prompts.start(tx, settings, new, pool=Pool(f"session {key}") if shared else None)
        await history.record(tx, Action.START, TERMINAL, task, f"agent {name}")
        return task

    async def ask(ledger: Ledger) -> tuple[Task, People]:
        task = await ledger.write(start)
        try:
            async with aclosing(follow.readings(ledger, partial(tasks.get, task_id=task.task_id))) as states:
                async for task in states:
                    if not task.is_live:
                        break
        finally:
            await ledger.write(cancel, COMMAND_LINE, task.task_id, lookup.find)  # For a Ctrl-C.
        return task, ledger.rules().people

    task, people = with_ledger(ask, settings)
    if as_json:
        print_json(task.to_json(people))
    elif task.status is Status.SUCCEEDED:
        print(task.terminal_summary or "")
    else:
        warn(task.error or task.status.spoken)
    raise typer.Exit(int(task.status is not Status.SUCCEEDED))
