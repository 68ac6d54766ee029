"""The commands, and how their errors become a sentence and an exit code."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from bot.errors import CommandError, SettingsError
from ledger.errors import Invalid, LedgerError

# The first three report to that service, and the others set one up or start one here.
_WORK_WITH_A_URL = ("run", "progress", "flush", "init", "demo", "serve")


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
    """If `words` call one of the two commands that scripts run most, it is spared the time to load all the others."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(taskbell)
    match words:
        case ["run", *_]:
            _add_run(app)
        case ["tasks", "list", *_]:
            _add_tasks(app)
        case _:
            _add_all(app)
    return app


def _add_run(app: typer.Typer) -> None:
    from bot.cli import run

    # Whatever follows the command's name is its own, with or without the `--`.
    app.command(context_settings={"allow_interspersed_args": False})(run.run)


def _add_tasks(app: typer.Typer) -> None:
    from bot.cli import tasks

    app.add_typer(tasks.app, name="tasks")


def _add_all(app: typer.Typer) -> None:
    from bot.cli import agent, cron, db, doctor, flows, init, people, run, serve, status, tasks, tokens, ui

    app.command()(init.init)
    app.command()(serve.demo)
    app.command()(serve.serve)
    _add_run(app)
    app.command()(run.progress)
    app.command()(run.flush)
    app.command()(serve.event)
    app.command()(agent.agent)
    app.command()(status.status)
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


def main() -> None:
    # Modules are never garbage, yet searching them for some, as they load and at exit, is an eighth of a short command.
    gc.disable()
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
