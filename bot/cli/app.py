"""The commands, and how their errors become a sentence and an exit code."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from bot.errors import CommandError, SettingsError
from bot.supervisor import FALLBACK
from ledger.errors import Invalid, LedgerError
from taskbell_client.cli import COMMANDS
from taskbell_client.cli import main as client

_FROM_THE_CLIENT = [name for name in COMMANDS if name != "tasks"]
# Those report to that service, and the others set one up or start one here.
_WORK_WITH_A_URL = (*_FROM_THE_CLIENT, "init", "demo", "serve")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"taskbell {version('taskbell')}")
        raise typer.Exit


def taskbell(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Track background work, and be told in chat when it ends."""
    command, is_remote = context.invoked_subcommand, os.environ.get("TASKBELL_URL", "").strip()
    if is_remote and command not in _WORK_WITH_A_URL and not (context.resilient_parsing or "--help" in sys.argv):
        raise CommandError(
            f"TASKBELL_URL names a service to report to, but `taskbell {command}` works only on this machine's own "
            "ledger. Run it on the service's machine, or use the HTTP API. If you do mean this machine, unset "
            "TASKBELL_URL."
        )


def build_app(words: Sequence[str] = ()) -> typer.Typer:
    """If `words` call the command that scripts run most, it is spared the time to load all the others."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(taskbell)
    match words:
        case ["tasks", "list", *_]:
            _add_tasks(app)
        case _:
            _add_all(app)
    return app


def _add_clients_command(app: typer.Typer, name: str) -> None:
    """The client parses its own options. This lists the command in the help, and for completion."""
    settings = {"allow_extra_args": True, "ignore_unknown_options": True, "allow_interspersed_args": False}

    @app.command(name, help=COMMANDS[name], context_settings=settings, add_help_option=False)
    def call(context: typer.Context) -> None:
        client.main([name, *context.args], FALLBACK)


def _add_tasks(app: typer.Typer) -> None:
    from bot.cli import tasks

    app.add_typer(tasks.app, name="tasks")


def _add_all(app: typer.Typer) -> None:
    from bot.cli import (
        agent,
        cron,
        db,
        doctor,
        flows,
        history,
        init,
        people,
        serve,
        status,
        tasks,
        tokens,
        ui,
        webhooks,
    )

    app.command()(init.init)
    app.command()(serve.demo)
    app.command()(serve.serve)
    for name in _FROM_THE_CLIENT:
        _add_clients_command(app, name)
    app.command()(serve.event)
    app.command()(agent.agent)
    app.command()(status.status)
    app.command()(history.history)
    app.command()(doctor.doctor)
    app.command()(ui.ui)
    tasks.app.command("audit")(status.audit_tasks)
    tasks.app.command("maintenance")(status.maintain)
    tasks.app.add_typer(flows.app, name="flow")
    app.add_typer(cron.app, name="cron")
    app.add_typer(db.app, name="db")
    app.add_typer(people.app, name="people")
    _add_tasks(app)
    app.add_typer(tokens.app, name="tokens")
    app.add_typer(webhooks.app, name="webhooks")


def main() -> None:
    app = build_app(sys.argv[1:])
    gc.freeze()
    gc.enable()
    try:
        _run(app)
    finally:
        gc.freeze()


def _run(app: typer.Typer) -> None:
    from bot.cli.common import warn

    try:
        app(prog_name="taskbell")
    except (LedgerError, CommandError, SettingsError) as error:
        warn(str(error))
        sys.exit(2 if isinstance(error, Invalid | SettingsError) else 1)
    except UnicodeEncodeError:
        warn("An argument is not valid UTF-8 text.")
        sys.exit(2)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
