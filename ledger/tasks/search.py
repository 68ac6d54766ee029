"""Find the tasks that hold some words: in any order, in any case, and anywhere in a longer word."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from ledger.tasks import newest, search_index
from ledger.tasks.newest import Place, Time
from ledger.tasks.search_index import ROWS_AT_ONCE, SEARCHED, fold
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable

_READ_IN_ORDER = 256  # A common word fills a page from these, and a short list ends within them.


def words_of(text: str) -> list[str]:
    return list(dict.fromkeys(fold(printable(text)).split()))


def matches(query: str, *texts: str | None) -> bool:
    held = fold("\n".join(filter(None, texts)))
    return all(word in held for word in words_of(query))


@dataclass(frozen=True)
class Search:
    words: list[str]
    condition: str
    params: dict[str, Any]
    by: Time
    limit: int

    async def places(self, tx: Tx, parts: Sequence[str]) -> list[Place]:
        """Return the newest matches. `parts` are as `newest.places` takes them."""
        first = await newest.places(tx, parts, self.condition, self.by, _READ_IN_ORDER, **self.params)
        found = await self._among(tx, [seq for _, seq in first], [])
        if len(found) == self.limit or len(first) < _READ_IN_ORDER:
            return found
        blocks = await search_index.blocks(tx)
        async for seqs in search_index.unindexed(tx, blocks):
            found = await self._among(tx, seqs, found)
        read_down_to = first[-1][0]
        older = [block for block in blocks if block.earliest <= read_down_to]
        older.sort(key=lambda block: block.latest, reverse=True)
        async with aclosing(search_index.candidates(tx, older, self.words)) as candidates:
            async for block, seqs in candidates:
                if len(found) == self.limit and found[-1][0] > block.latest:
                    break
                found = await self._among(tx, seqs, found)
        return found

    async def _among(self, tx: Tx, seqs: list[int], found: list[Place]) -> list[Place]:
        """Add the matches among some tasks to those found so far, and keep the newest."""
        # The LIMIT keeps the planner from reading another index in place of these rows.
        read = f"""SELECT {self.by}, seq, {", ".join(SEARCHED)}
            FROM (SELECT * FROM task_runs WHERE seq IN :seqs LIMIT {ROWS_AT_ONCE}) AS task_runs
            WHERE {self.condition}"""
        places = set(found)
        for start in range(0, len(seqs), ROWS_AT_ONCE):
            for row in await tx.rows(read, seqs=seqs[start : start + ROWS_AT_ONCE], **self.params):
                text = search_index.folded_text(row)
                if all(word in text for word in self.words):
                    places.add((row[0], row[1]))
        return sorted(places, reverse=True)[: self.limit]
