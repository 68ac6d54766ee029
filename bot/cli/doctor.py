"""`taskbell doctor`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from bot.cli.common import AsJson, print_json, with_ledger
from bot.state_folder import StateFolder
from taskbell_client.text import plural


def doctor(
    source: Annotated[
        Path | None,
        typer.Option("--import", metavar="PATH", help="Instead, copy in an OpenClaw state folder or database."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the settings, tokens, scopes, file modes and database, and name each fix.

    It also imports any OpenClaw task and flow databases that lie in the state folder.
    """
    if source:
        _import(source, as_json)
        return
    from bot.setup.doctor import run_checks

    check_results = asyncio.run(run_checks(StateFolder.from_environment()))
    problems = sum(check_result.fix is not None for check_result in check_results)
    if as_json:
        listed = [
            {"ok": check_result.fix is None, "finding": check_result.finding, "fix": check_result.fix}
            for check_result in check_results
        ]
        print_json({"ok": not problems, "checks": listed})
    else:
        for check_result in check_results:
            print(
                f"✗ {check_result.finding}\n  Fix: {check_result.fix}"
                if check_result.fix
                else f"✓ {check_result.finding}"
            )
        print(f"\n{plural(problems, 'problem')}." if problems else "\nAll is well.")
    raise typer.Exit(1 if problems else 0)


def _import(source: Path, as_json: bool) -> None:
    from ledger.maintenance.openclaw_import import import_from

    tasks, flows = with_ledger(lambda ledger: import_from(ledger, source))
    if as_json:
        print_json(
            {
                name: {"imported": tally.imported, "alreadyHere": tally.already_here, "skipped": tally.skipped}
                for name, tally in (("tasks", tasks), ("flows", flows))
            }
        )
        return
    imported, skipped = (
        f"{plural(tasks.imported, 'task')} and {plural(flows.imported, 'flow')}",
        tasks.skipped + flows.skipped,
    )
    print(f"Imported {imported}; {tasks.already_here + flows.already_here} already here. The source was not changed.")
    for reason in skipped[:20]:
        print(f"  Skipped {reason}")
    if len(skipped) > 20:
        print(f"  +{len(skipped) - 20} more skipped. --json lists them all.")
    if tasks.imported or flows.imported:
        print("They never notify. The next sweep settles those that were active, and removes those that have expired.")
