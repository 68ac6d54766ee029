"""`taskbell db`: back up and restore a ledger, or move it to PostgreSQL."""

import asyncio
import re
import shlex
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from bot.cli import common
from bot.errors import CommandError
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.database import Ledger
from ledger.errors import Invalid
from ledger.maintenance.restore import Restored
from ledger.maintenance.restore import settle as settle_restored
from ledger.paths import typed_path
from ledger.transaction import Tx
from taskbell_client.text import plural

app = typer.Typer(help="Back up or restore the ledger, or move it to PostgreSQL.", no_args_is_help=True)


@app.command()
def backup(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A new file, or a folder to put a dated one in.")],
) -> None:
    """Take a consistent copy of the SQLite ledger. The service may keep running."""
    from ledger.maintenance.backup import back_up

    settings = common.settings()
    if settings.current.database:
        raise CommandError("This ledger is in PostgreSQL. Back it up with pg_dump.")
    source, target = _sqlite_file(settings.folder), typed_path(path).absolute()
    if target.is_dir() or path.endswith("/"):
        target /= f"taskbell-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.sqlite"
    back_up(source, target)
    print(f"Backed up the ledger to {target} ({target.stat().st_size / 2**20:.1f} MiB).")
    print("To restore it, stop `taskbell serve`, let running commands end, and run:")
    print(f"  taskbell db restore {shlex.quote(str(target))}")


@app.command()
def restore(
    path: Annotated[
        str | None, typer.Argument(metavar="PATH", help="A SQLite backup. On PostgreSQL, load the dump and give none.")
    ] = None,
) -> None:
    """Go back to a backup, without repeating its work or trusting its tokens. Stop the service first."""
    settings = common.settings()
    if settings.current.database and path:
        raise CommandError("This ledger is in PostgreSQL. Load its dump with psql, and then run this with no PATH.")
    if not (settings.current.database or path):
        raise Invalid("Say which backup: taskbell db restore PATH")
    with settings.folder.served():
        restored = _restore_file(settings, typed_path(path)) if path else common.with_ledger(_settle_dump, settings)
    print("Restored the ledger.")
    if restored.labelled_notices:
        print(f"{plural(restored.labelled_notices, 'waiting notice')} will be marked as a possible repeat.")
    if restored.stopped:
        print(
            f"This work may have run since, and starts only with `taskbell tasks retry`: {' '.join(restored.stopped)}"
        )
    if commands := restored.confirming_commands:
        print("These may have been removed or replaced since. Each is refused until you confirm it:")
        print(*(f"  {command}" for command in commands), sep="\n")
    print("Start the service with: taskbell serve")


def _restore_file(settings: SettingsProvider, backup: Path) -> Restored:
    from ledger.maintenance.backup import draft_from, put_in_place

    async def settle(draft: Path) -> Restored:
        async with Ledger(draft, lambda: settings.rules) as ledger:
            return await ledger.write(settle_restored)

    target = settings.folder.database
    kept = target.with_name(f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.sqlite")
    target.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".restore-") as folder:
        draft = Path(folder, "draft")
        draft_from(backup, draft)
        restored = asyncio.run(settle(draft))
        put_in_place(draft, target, kept)
    if kept.exists():
        print(f"The ledger that was there is kept as {kept}. Delete it once all is well.")
    return restored


async def _settle_dump(ledger: Ledger) -> Restored:
    from bot.operations import views

    async def settle(tx: Tx) -> Restored:
        for service in await views.running_services(tx):
            raise CommandError(f"`taskbell serve` (pid {service.pid} on {service.host}) is running. Stop it first.")
        return await settle_restored(tx)

    return await ledger.write(settle)


@app.command()
def copy(
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL", help="The postgresql:// URL of an empty database. Give its password as PGPASSWORD."
        ),
    ],
) -> None:
    """Copy the SQLite ledger into an empty PostgreSQL database. Stop the service first."""
    if not re.fullmatch(r"postgres(ql)?://\S*", url):
        raise Invalid("Give the URL of an empty database, such as postgresql://taskbell@localhost/taskbell.")
    settings = common.settings()
    folder = settings.folder
    if settings.current.database not in (None, url):
        raise CommandError(
            f"`database` in {folder.settings} names another PostgreSQL URL, and only a SQLite ledger can be copied. "
            "Remove that key to copy the SQLite one, or use pg_dump."
        )
    rows = asyncio.run(_copy(folder, url))
    print(
        f"Copied {plural(rows['task_runs'], 'task')}: {plural(sum(rows.values()), 'row')} in "
        f"{plural(len(rows), 'table')}, all read back and found equal."
    )
    if not settings.current.database:
        print(f"Put this at the top of {folder.settings} now. Until then, commands still write to SQLite:")
        print(f'  database = "{_without_password(url)}"')
    print("Start the service with: taskbell serve")
    print(f"{folder.database} was kept. Delete it once all is well.")


async def _copy(folder: StateFolder, url: str) -> dict[str, int]:
    Ledger(url)  # It says how to install the driver, if that is missing.
    from bot.operations import views
    from ledger.maintenance.copy_to_postgres import copy_to_postgres

    # Opening it also brings an older ledger up to the format that the new tables will have.
    async with Ledger(_sqlite_file(folder)) as ledger:
        if service := await ledger.read(views.running_service):
            raise CommandError(
                f"`taskbell serve` (pid {service.pid} on {service.host}) is running. Stop it, then copy."
            )
    _refuse_unfinished_runs(folder)
    # A command that starts meanwhile waits for the lock, and would then write to the ledger that is left behind.
    return await copy_to_postgres(folder.database, url, last_check=lambda: _refuse_unfinished_runs(folder))


def _refuse_unfinished_runs(folder: StateFolder) -> None:
    from taskbell_client.spool import Spool

    if runs := [run for run in Spool(folder.spool).runs() if run.service is None]:
        raise CommandError(
            f"Nothing was copied: {plural(len(runs), 'run')} could still write to the SQLite ledger. "
            "Let running commands end, or cancel them. Then run `taskbell flush`, and copy again."
        )


def _sqlite_file(folder: StateFolder) -> Path:
    if not folder.database.is_file():
        raise CommandError(f"There is no SQLite ledger at {folder.database}. Check TASKBELL_STATE_DIR.")
    return folder.database


def _without_password(url: str) -> str:
    return re.sub(r"(?<=[?&]password=)[^&]*", "PASSWORD", re.sub(r"(://[^:/@]*):.*@", r"\1:PASSWORD@", url))
