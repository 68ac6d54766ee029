"""Lists, a page at a time."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from bot.web.common import next_cursor
from ledger.flows.records import Flow
from ledger.tasks import Task

PAGE_SIZE = 50
ONE_MORE = PAGE_SIZE + 1

Listed = TypeVar("Listed", Task, Flow)


@dataclass(frozen=True)
class Page(Generic[Listed]):
    """Give it up to `ONE_MORE` rows. The last then shows that there is another page."""

    found: list[Listed]

    @property
    def shown(self) -> list[Listed]:
        return self.found[:PAGE_SIZE]

    @property
    def cursor(self) -> str | None:
        if len(self.found) <= PAGE_SIZE:
            return None
        return next_cursor(self.shown[-1].created_at, self.shown[-1].seq)["nextCursor"]
