"""Copy a whole SQLite ledger: to a backup, back from one, or into PostgreSQL."""

from collections.abc import Callable
from pathlib import Path

from ledger.store.backup import back_up, draft_from, put_in_place

__all__ = ["back_up", "copy_to_postgres", "draft_from", "put_in_place"]


async def copy_to_postgres(source: Path, url: str, last_check: Callable[[], None]) -> dict[str, int]:
    """Copy every table into an empty database, and count the rows of each."""
    from ledger.store import copy_to_postgres as copying  # It needs the postgres extra.

    return await copying.copy_to_postgres(source, url, last_check)
