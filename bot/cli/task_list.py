"""`taskbell tasks list`. Scripts call it in loops, so a plain call loads neither Typer nor the settings' models."""

import asyncio
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from bot.cli import output, rules_cache
from bot.state_folder import StateFolder
from ledger.database import Ledger
from ledger.tasks import listing
from ledger.tasks.records import Runtime, Status, Task
from ledger.transaction import Tx
from taskbell_client.cli import task_text
from taskbell_client.durations import parse_duration

TABLE_ROWS = 50
_VALUES: dict[str, Any] = {
    "--runtime": Runtime,
    "--status": Status,
    "--session": str,
    "--since": parse_duration,
    "--limit": int,
}


class Table(NamedTuple):
    tasks: list[dict[str, Any]]
    total: int
    now: int


class TaskList(NamedTuple):
    runtime: Runtime | None = None
    status: Status | None = None
    session: str | None = None
    since: int | None = None  # An age.
    limit: int | None = None
    as_json: bool = False

    @classmethod
    def of_plain_call(cls, words: Sequence[str]) -> Self | None:
        """Read the words after `tasks`. None for all else, and for any mistake: the full parser explains those."""
        rest = iter(words[1:] if words[:1] == ["list"] else words)
        options: dict[str, Any] = {}
        try:
            for word in rest:
                name, is_joined, value = word.partition("=")
                if word == "--json":
                    options["as_json"] = True
                else:
                    options[name.removeprefix("--")] = _VALUES[name](value if is_joined else next(rest))
        except (KeyError, ValueError, StopIteration):
            return None
        return cls(**options) if 1 <= options.get("limit", 1) <= 10**9 else None

    def print(self) -> None:
        async def look() -> None:
            async with rules_cache.open_to_read(StateFolder.from_environment()) as ledger:
                if self.as_json:
                    await self._stream(ledger)
                else:
                    self.draw(await ledger.read(self.table, self.limit or TABLE_ROWS))

        asyncio.run(look())
        sys.stdout.flush()

    async def table(self, tx: Tx, most: int, *, active_first: bool = False) -> Table:
        wanted = self._filter(tx.now)
        found = await (listing.active_first if active_first else listing.page)(tx, wanted, most)
        total = await listing.count(tx, wanted) if len(found) == most else len(found)
        return Table([task.to_json(tx.people) for task in found], total, tx.now)

    def draw(self, table: Table) -> None:
        wanted = self._filter(table.now)
        output.print_listing(
            task_text.COLUMNS,
            [task_text.row(task, table.now) for task in table.tasks],
            table.total,
            "No tasks." if wanted == listing.Filter() else "No tasks match.",
            task_text.LEAST_USEFUL_FIRST,
            is_exact=listing.is_count_kept(wanted) or table.total != listing.MOST_COUNTED,
        )

    def _filter(self, now: int) -> listing.Filter:
        return listing.Filter(self.runtime, self.status, self.session, None if self.since is None else now - self.since)

    async def _stream(self, ledger: Ledger) -> None:
        wanted = self._filter(ledger.clock())

        async def page(tx: Tx, size: int, after: tuple[int, int] | None) -> list[Task]:
            return await listing.page(tx, wanted, size, after)

        async def task_json(tx: Tx, task: Task) -> dict[str, object]:
            return task.to_json(tx.people)

        filters = {"runtime": self.runtime, "status": self.status}
        await output.stream_json(ledger, filters, "tasks", page, task_json, self.limit)
