"""The commands."""

import gc
import os
import sys
from typing import Annotated

import typer

from bot.cli.help import lay_out
from bot.cli.output import errors_as_sentences
from bot.errors import CommandError
from bot.supervisor import FALLBACK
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


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(taskbell)
    _add_all(app)
    lay_out(app)
    return app


def _add_clients_command(app: typer.Typer, name: str) -> None:
    """List one of the client's commands in the help, and for completion. The client parses its own options."""
    settings = {"allow_extra_args": True, "ignore_unknown_options": True, "allow_interspersed_args": False}

    @app.command(name, help=COMMANDS[name], context_settings=settings, add_help_option=False)
    def call(context: typer.Context) -> None:
        client.main([name, *context.args], FALLBACK)


def _add_all(app: typer.Typer) -> None:
    from bot.cli import (
        agent,
        checks,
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
    app.add_typer(checks.app, name="checks")
    app.add_typer(db.app, name="db")
    app.add_typer(people.app, name="people")
    app.add_typer(tasks.app, name="tasks")
    app.add_typer(tokens.app, name="tokens")
    app.add_typer(webhooks.app, name="webhooks")


def main() -> None:
    app = build_app()
    gc.freeze()
    gc.enable()
    try:
        with errors_as_sentences():
            app(prog_name="taskbell")
    finally:
        gc.freeze()
