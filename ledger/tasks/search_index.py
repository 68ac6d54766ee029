"""An index that narrows a search to the few tasks that may hold its words.

Tasks are indexed in blocks of consecutive `seq`, by the sweep, so that no report pays for it. For each hash of one,
two or three letters in a row, a block lists the ended tasks that have them. A block is deleted with the task that
follows it: that frees it as its tasks expire, and before SQLite can give their `seq` to new ones.
"""

import asyncio
import struct
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import chain, pairwise
from operator import and_
from typing import NamedTuple

from ledger.store.base import Row
from ledger.tasks.records import ACTIVE
from ledger.transaction import Tx

SEARCHED = ("task_id", "run_id", "label", "task", "progress_summary", "terminal_summary", "error")
BLOCK_SIZE = 1024
ROWS_AT_ONCE = 128

_BUCKETS = 4096
_BLOCKS_AT_ONCE = 32
_MOST_BUCKETS_ASKED = 24  # More would hardly narrow a search.
_BUCKETS_ASKED_FIRST = 3  # They rule out most blocks.
_LONGEST_RUN = 3
_PAST_EVERY_BLOCK = 2**50


class Block(NamedTuple):
    number: int
    earliest: int  # The bounds of its ended tasks' times, of creation and of ending.
    latest: int
    active: list[int]  # The `seq` of the tasks whose text could still change, and is not indexed.


@dataclass(frozen=True)
class BuiltBlock:
    block: Block
    next_task_id: str
    postings: dict[int, list[int]]


def fold(text: str) -> str:
    """Remove differences of case and of Unicode form, in any script. The Turkish i's all become one."""
    return unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i").replace("ı", "i")


def folded_text(row: Row) -> str:
    return fold("\n".join(row[column] or "" for column in SEARCHED))


def _buckets(word: str, length: int) -> set[int]:
    return {zlib.crc32(word[at : at + length].encode()) % _BUCKETS for at in range(len(word) - length + 1)}


def _buckets_held(word: str) -> set[int]:
    return {bucket for length in range(1, _LONGEST_RUN + 1) for bucket in _buckets(word, length)}


async def blocks(tx: Tx, condition: str = "TRUE") -> list[Block]:
    rows = await tx.rows(f"SELECT block, earliest, latest, active FROM search_blocks WHERE {condition} ORDER BY block")
    return [Block(row[0], row[1], row[2], _seqs(row[0], _bits(row[3])) if row[3] else []) for row in rows]


async def unindexed(tx: Tx, known: Sequence[Block]) -> AsyncGenerator[list[int]]:
    """Yield the `seq` of every task that these blocks say nothing about, some at a time."""
    yield [seq for block in known for seq in block.active]
    between = "SELECT seq FROM task_runs WHERE seq >= :start AND seq < :stop ORDER BY seq LIMIT :limit"
    for start, stop in _gaps([block.number for block in known]):
        while seqs := await tx.column(between, start=start, stop=stop, limit=BLOCK_SIZE):
            yield seqs
            start = seqs[-1] + 1


async def candidates(tx: Tx, among: Sequence[Block], words: Sequence[str]) -> AsyncGenerator[tuple[Block, list[int]]]:
    """Yield, in the order given, each block that may have all the words, with the `seq` of the tasks that may."""
    # Short runs are asked for too, where there is room: they rule out most of what merely shares a hash.
    runs = (sorted(_buckets(word, length)) for length in range(_LONGEST_RUN, 0, -1) for word in words)
    buckets = list(dict.fromkeys(chain.from_iterable(runs)))[:_MOST_BUCKETS_ASKED]
    for start in range(0, len(among), _BLOCKS_AT_ONCE):
        some = among[start : start + _BLOCKS_AT_ONCE]
        places = dict.fromkeys((block.number for block in some), -1)  # A bit for each task that may still match.
        for asked in (buckets[:_BUCKETS_ASKED_FIRST], buckets[_BUCKETS_ASKED_FIRST:]):
            places = await _narrowed(tx, places, asked) if places and asked else places
        for block in some:
            if block.number in places:
                yield block, _seqs(block.number, places[block.number])


async def _narrowed(tx: Tx, places: dict[int, int], buckets: list[int]) -> dict[int, int]:
    """Keep the tasks that are in all of these buckets, and the blocks that still have any."""
    postings = defaultdict(list)
    sql = "SELECT block, offsets FROM search_postings WHERE block IN :blocks AND bucket IN :buckets"
    for number, offsets in await tx.rows(sql, blocks=list(places), buckets=buckets):
        postings[number].append(offsets)
    return {
        number: bits
        for number, found in postings.items()
        if len(found) == len(buckets) and (bits := reduce(and_, map(_bits, found), places[number]))
    }


async def next_to_build(tx: Tx) -> int | None:
    """Name a full block that is not indexed, or of whose active tasks at least half have since ended."""
    known = await tx.column("SELECT block FROM search_blocks ORDER BY block")
    open_block = (await tx.value("SELECT max(seq) FROM task_runs") or 0) // BLOCK_SIZE
    for start, stop in reversed(_gaps(known)):
        last = "SELECT max(seq) FROM task_runs WHERE seq >= :start AND seq < :stop"
        if seq := await tx.value(last, start=start, stop=min(stop, open_block * BLOCK_SIZE)):
            return int(seq) // BLOCK_SIZE
    if unsettled := await blocks(tx, "length(active) > 0"):
        active = set(await tx.column(f"SELECT seq FROM task_runs WHERE {ACTIVE}"))
        for block in unsettled:
            if 2 * len(active.intersection(block.active)) <= len(block.active):
                return block.number
    return None


async def build(tx: Tx, number: int) -> BuiltBlock | None:
    """Work out a block's index, in a read. None if no task follows it any more."""
    first, stop = number * BLOCK_SIZE, (number + 1) * BLOCK_SIZE
    next_task_id = await tx.value("SELECT task_id FROM task_runs WHERE seq >= :stop ORDER BY seq LIMIT 1", stop=stop)
    postings: dict[int, list[int]] = defaultdict(list)
    active: list[int] = []
    times: list[int] = []
    buckets_held = lru_cache(maxsize=BLOCK_SIZE)(_buckets_held)  # Most words come again and again.

    def add(rows: list[Row]) -> None:
        for row in rows:
            if row["is_active"]:
                active.append(row["seq"])
                continue
            times.extend((row["created_at"], row["ended_at"] or row["created_at"]))
            seq = row["seq"]
            for bucket in set().union(*map(buckets_held, set(folded_text(row).split()))):
                postings[bucket].append(seq)

    read = f"""SELECT seq, {ACTIVE} AS is_active, created_at, ended_at, {", ".join(SEARCHED)} FROM task_runs
        WHERE seq >= :start AND seq < :stop ORDER BY seq"""
    for start in range(first, stop, ROWS_AT_ONCE):
        await asyncio.to_thread(add, await tx.rows(read, start=start, stop=start + ROWS_AT_ONCE))
    block = Block(number, min(times, default=0), max(times, default=0), active)
    return BuiltBlock(block, next_task_id, postings) if next_task_id else None


async def store(tx: Tx, built: BuiltBlock) -> None:
    block = built.block
    await tx.run("DELETE FROM search_blocks WHERE block = :block", block=block.number)
    if not await tx.value("SELECT 1 FROM task_runs WHERE task_id = :id", id=built.next_task_id):
        return
    await tx.insert(
        "search_blocks",
        block=block.number,
        next_task_id=built.next_task_id,
        earliest=block.earliest,
        latest=block.latest,
        active=_packed(block.active),
    )
    for bucket, seqs in sorted(built.postings.items()):
        await tx.add("search_postings", block=block.number, bucket=bucket, offsets=_packed(seqs))


def _gaps(known: Sequence[int]) -> list[tuple[int, int]]:
    """Give the ranges of `seq` that lie outside the blocks of these numbers."""
    neighbours = pairwise((-1, *known, _PAST_EVERY_BLOCK))
    return [((before + 1) * BLOCK_SIZE, after * BLOCK_SIZE) for before, after in neighbours if after - before > 1]


def _packed(seqs: Sequence[int]) -> bytes:
    """Write places in a block as a list, or as a bit for each task where that is no longer."""
    offsets = [seq % BLOCK_SIZE for seq in seqs]
    if 2 * len(offsets) < BLOCK_SIZE // 8:
        return struct.pack(f"<{len(offsets)}H", *offsets)
    return sum(1 << offset for offset in offsets).to_bytes(BLOCK_SIZE // 8)


def _bits(packed: bytes) -> int:
    if len(packed) == BLOCK_SIZE // 8:
        return int.from_bytes(packed)
    return sum(1 << offset for offset in struct.unpack(f"<{len(packed) // 2}H", packed))


def _seqs(block: int, bits: int) -> list[int]:
    return [block * BLOCK_SIZE + offset for offset in range(bits.bit_length()) if bits >> offset & 1]
