"""Lists, a page at a time."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from bot.web.common import next_cursor
from ledger.flows.records import Flow
from ledger.tasks.records import Task

PAGE_SIZE = 50
ONE_MORE = PAGE_SIZE + 1

Listed = TypeVar("Listed", Task, Flow)


@dataclass(frozen=True)
class Page(Generic[Listed]):
    """One page of a list. Give it up to `ONE_MORE` rows: the extra one shows that there is another page."""

    found: list[Listed]
    is_by_end: bool = False

    @property
    def shown(self) -> list[Listed]:
        return self.found[:PAGE_SIZE]

    @property
    def cursor(self) -> str | None:
        if len(self.found) <= PAGE_SIZE:
            return None
        last = self.shown[-1]
        return next_cursor((last.ended_at or 0) if self.is_by_end else last.created_at, last.seq)["nextCursor"]
