"""Copy the tasks and flows of an OpenClaw installation into the ledger, as they are."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ledger.addresses import Origin
from ledger.database import Ledger
from ledger.directory import MAIN_SESSION, board_key, session_person
from ledger.errors import Invalid, NotFound
from ledger.flows.records import FlowStatus, SyncMode
from ledger.paths import typed_path
from ledger.tasks import records as tasks
from ledger.tasks.records import DeliveryStatus, NotifyPolicy, Runtime, Status
from ledger.transaction import Tx

# Relative to the state folder. The newer layout comes first, so that its copy of a task wins.
_DATABASES = ("state/openclaw.sqlite", "openclaw.sqlite", "tasks/runs.sqlite", "flows/registry.sqlite")
_ROWS_PER_COMMIT = 1000
_TEXTS = (
    *("source_id", "run_id", "child_session_key", "parent_task_id", "parent_flow_id"),
    *("label", "error", "progress_summary", "terminal_summary"),
)
_FLOW_TEXTS = ("controller_id", "current_step", "blocked_task_id", "blocked_summary", "state_json", "wait_json")
_TIMES = ("started_at", "ended_at", "last_event_at", "cleanup_after")
_LAST_INSTANT = 253_402_000_000_000  # The year 9999.

Source = dict[str, Any]


@dataclass
class Tally:
    imported: int = 0
    already_here: int = 0
    skipped: list[str] = field(default_factory=list)


async def import_from(ledger: Ledger, path: Path) -> tuple[Tally, Tally]:
    """Import a folder or database, and return the tallies of tasks and of flows."""
    task_tally, flow_tally, has_tables = Tally(), Tally(), False
    for database in _databases_in(path):
        with _private_copy(database) as source:
            tables = {name for (name,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
            has_tables |= bool(tables & {"task_runs", "flow_runs"})
            if "task_events" in tables and "alembic_version" in tables:
                raise Invalid(f"{database} is a Taskbell ledger, not an OpenClaw database.")
            with_origin = "LEFT JOIN task_delivery_state USING (task_id)" if "task_delivery_state" in tables else ""
            for table, join, convert, tally in (
                ("task_runs", with_origin, _task_row, task_tally),
                ("flow_runs", "", _flow_row, flow_tally),
            ):
                if table in tables:
                    rows = source.execute(f"SELECT * FROM {table} {join} ORDER BY created_at")
                    while batch := rows.fetchmany(_ROWS_PER_COMMIT):
                        await ledger.write(_copy, table, convert, [dict(row) for row in batch], tally)
    if not has_tables:
        raise Invalid(f"{path} holds no OpenClaw tasks: there is no task_runs table.")
    return task_tally, flow_tally


def databases_under(folder: Path) -> list[Path]:
    return [folder / name for name in _DATABASES if (folder / name).is_file()]


def _databases_in(path: Path) -> list[Path]:
    path = typed_path(path)
    found = [path] if path.is_file() else databases_under(path)
    if not found:
        what = f"has none of {', '.join(_DATABASES)}" if path.is_dir() else "does not exist"
        raise NotFound(f"{path} {what}.")
    return found


@contextmanager
def _private_copy(database: Path) -> Iterator[sqlite3.Connection]:
    """Copy a database with its log. Even a read-only connection would write beside a WAL database."""
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("", "-wal", "-journal"):
            if (part := Path(f"{database.resolve()}{suffix}")).exists():
                shutil.copyfile(part, Path(folder, f"source{suffix}"))
        try:
            with closing(sqlite3.connect(Path(folder, "source"))) as source:
                source.row_factory = sqlite3.Row
                source.text_factory = lambda data: data.decode(errors="replace")
                yield source
        except sqlite3.Error as error:
            raise Invalid(f"{database} cannot be read as an OpenClaw database: {error}.") from error


async def _copy(
    tx: Tx, table: str, convert: Callable[[Tx, Source], Source], batch: Sequence[Source], tally: Tally
) -> None:
    rows, kind = [], table.removesuffix("_runs")
    for source in batch:
        try:
            if not (source[f"{kind}_id"] and _instant(source["created_at"])):
                raise ValueError("it has no id or no creation time")
            rows.append(convert(tx, source) | _common(tx, source))
        except (KeyError, TypeError, ValueError) as error:
            tally.skipped.append(tx.scrub(f"{kind} {source.get(f'{kind}_id')}: {error}"))
    # The ids outlive the rows, so that a later import does not bring back what the sweep has removed.
    ids = [row[f"{kind}_id"] for row in rows]
    known = set(await tx.column("SELECT id FROM imported_ids WHERE kind = :kind AND id IN :ids", kind=kind, ids=ids))
    await tx.insert_all_new("imported_ids", [{"kind": kind, "id": each} for each in ids if each not in known])
    added = await tx.insert_all_new(table, [row for row in rows if row[f"{kind}_id"] not in known])
    tally.imported += added
    tally.already_here += len(rows) - added


def _common(tx: Tx, source: Source) -> Source:
    owner = source.get("owner_key") or source.get("owner_session_key") or source.get("requester_session_key")
    owner_key = tx.people.stored_key(_text(owner) or MAIN_SESSION)
    session_key = tx.people.stored_key(_text(source.get("requester_session_key") or owner) or MAIN_SESSION)
    return {
        "notify_policy": NotifyPolicy(source["notify_policy"]),
        "requested_by": person.id if (person := tx.people.with_id(session_person(session_key))) else tx.people.owner,
        "created_by": "import",
        "requester_session_key": session_key,
        "owner_key": owner_key,
        "board_key": board_key(owner_key),
        "created_at": _instant(source["created_at"]),
        "imported": True,
        **tasks.origin_columns(_origin(source.get("requester_origin_json"))),
    }


def _task_row(tx: Tx, source: Source) -> Source:
    times = {name: _instant(source.get(name)) for name in _TIMES}
    if not (times["ended_at"] or Status(source["status"]).is_active):  # Ended tasks are listed by their end.
        times["ended_at"] = times["last_event_at"] or times["started_at"] or _instant(source["created_at"])
    return {
        "task_id": _text(source["task_id"]),
        "runtime": Runtime(source["runtime"]),
        "status": Status(source["status"]),
        "delivery_status": DeliveryStatus(source["delivery_status"]),
        "task": _text(source["task"]) or "",
        "agent_id": _text(source.get("agent_id")) or "main",
        **{name: _text(source.get(name)) for name in _TEXTS},
        **times,
    }


def _flow_row(tx: Tx, source: Source) -> Source:
    # The oldest layout has `shape` in place of `sync_mode`.
    sync_mode = source.get("sync_mode") or ("task_mirrored" if source.get("shape") == "single_task" else "managed")
    return {
        "flow_id": _text(source["flow_id"]),
        "sync_mode": SyncMode(sync_mode),
        "status": FlowStatus(source["status"]),
        "goal": _text(source["goal"]) or "",
        "revision": int(source.get("revision") or 0),
        "updated_at": _instant(source.get("updated_at") or source["created_at"]),
        **{name: _text(source.get(name)) for name in _FLOW_TEXTS},
        **{name: _instant(source.get(name)) for name in ("cancel_requested_at", "ended_at")},
    }


def _text(value: object) -> str | None:
    return None if value is None else str(value).replace("\0", "")


def _instant(value: Any) -> int | None:
    if value is not None and not 0 <= int(value) < _LAST_INSTANT:
        raise ValueError(f"{value} is not a time")
    return None if value is None else int(value)


def _origin(stored: str | None) -> Origin:
    """Parse an origin. One on a platform that we do not have is kept as it was written, and nothing is sent to it."""
    try:
        parts = [_text(json.loads(stored or "{}").get(name)) for name in ("channel", "to", "accountId", "threadId")]
    except (ValueError, AttributeError):
        return Origin()
    try:
        return Origin.of(*parts)
    except ValueError:
        return Origin(*parts)
