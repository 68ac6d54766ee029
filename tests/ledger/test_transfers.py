"""Files go in over short commits and come out a chunk at a time."""

import asyncio
import io
import random
from itertools import pairwise

import pytest

from ledger import file_transfers
from ledger.errors import NotFound, TooLarge, Unavailable
from ledger.maintenance import sweep
from ledger.tasks import attempts, files
from ledger.tasks.files import CHUNK_BYTES, CHUNKS_PER_COMMIT
from ledger.tasks.launches import Command, Retry
from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import NotifyPolicy, Status
from ledger.timing import DAY

DATA = random.Random(1).randbytes((2 * CHUNKS_PER_COMMIT + 1) * CHUNK_BYTES + 7)


async def store(ledger, task, data, name="a.bin"):
    return await file_transfers.store(ledger, task.task_id, name, io.BytesIO(data))


async def fetch(ledger, task, name="a.bin"):
    async with file_transfers.opened(ledger, task.task_id, name) as copy:
        return copy.read()


async def stored_chunks(ledger):
    return await ledger.read(lambda tx: tx.value("SELECT count(*) FROM task_file_chunks"))


def after_each_write(ledger, monkeypatch, look):
    write = ledger.write

    async def watched(*args):
        result = await write(*args)
        await look()
        return result

    monkeypatch.setattr(ledger, "write", watched)


async def test_each_commit_is_short_and_shows_the_old_file_or_the_new_one(ledger, monkeypatch):
    task, old = await ledger.new(), DATA[::-1]
    await store(ledger, task, old)
    counts, seen = [await stored_chunks(ledger)], []

    async def look():
        counts.append(await stored_chunks(ledger))
        assert [file.name for file in await ledger.read(files.of, task.task_id)] == ["a.bin"]
        seen.append([old, DATA].index(await fetch(ledger, task)))

    after_each_write(ledger, monkeypatch, look)
    await store(ledger, task, DATA)
    assert max(abs(later - earlier) for earlier, later in pairwise(counts)) == CHUNKS_PER_COMMIT
    assert (seen[0], seen[-1], counts[-1]) == (0, 1, counts[0])


@pytest.mark.parametrize("has_digest", [True, False])
async def test_a_repeated_upload_writes_nothing(ledger, monkeypatch, has_digest):
    task = await ledger.new()
    first = await store(ledger, task, DATA)
    if not has_digest:
        await ledger.write(lambda tx: tx.run("UPDATE task_files SET digest = NULL"))
    monkeypatch.setattr(ledger, "write", None)
    assert (await store(ledger, task, DATA)).id == first.id
    assert await fetch(ledger, task) == DATA


async def test_a_half_stored_file_is_never_seen_and_the_sweep_clears_it(ledger, monkeypatch):
    task = await ledger.new()

    async def crash():
        if await stored_chunks(ledger):
            raise asyncio.CancelledError

    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        after_each_write(ledger, patch, crash)
        await store(ledger, task, DATA)
    assert await ledger.read(files.of, task.task_id) == []
    with pytest.raises(NotFound):
        await fetch(ledger, task)
    await sweep.sweep(ledger)
    assert await stored_chunks(ledger) == CHUNKS_PER_COMMIT  # Another process may still be storing it.
    ledger.skip(files.ABANDONED_AFTER + 1)
    await sweep.sweep(ledger)
    assert await stored_chunks(ledger) == await ledger.read(lambda tx: tx.value("SELECT count(*) FROM task_files")) == 0


async def test_a_writer_that_froze_cannot_publish_what_is_being_cleared(ledger):
    staged = await ledger.write(files.stage, (await ledger.new()).task_id, "a.bin", 1, "digest")
    ledger.skip(files.ABANDONED_AFTER + 1)
    await ledger.write(files.take_abandoned)
    with pytest.raises(Unavailable, match="Send it again"):
        await ledger.write(files.publish, staged, "a.bin")


async def test_a_file_that_is_replaced_while_it_is_read_is_never_mixed(ledger, monkeypatch):
    task, write, replacements = await ledger.new(), file_transfers.write, [b"new", DATA[::-1]]
    await store(ledger, task, DATA)

    async def replace_meanwhile(target, data):
        while replacements:  # Twice, so that on SQLite the last gets the id of the first.
            await store(ledger, task, replacements.pop(0))
        await write(target, data)

    monkeypatch.setattr(file_transfers, "write", replace_meanwhile)
    assert await fetch(ledger, task) == DATA[::-1]


async def test_uploads_at_once_keep_to_the_limit_on_attachments(ledger):
    task = await ledger.new()
    stored = [store(ledger, task, b"" if n % 2 else b"x", f"{n}.txt") for n in range(files.MAX_FILES + 1)]
    outcomes = await asyncio.gather(*stored, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes if isinstance(outcome, Exception)] == [TooLarge]
    assert await ledger.read(lambda tx: tx.value("SELECT count(*) FROM task_files")) == files.MAX_FILES


async def test_pruning_frees_a_few_chunks_a_commit_and_shows_no_part_of_a_file(ledger, monkeypatch):
    expired = [await ledger.ended(notify_policy=NotifyPolicy.SILENT) for _ in range(6)]
    for task, data in zip(expired, [DATA, *[DATA[:CHUNK_BYTES]] * 5], strict=True):
        await store(ledger, task, data)
    await store(ledger, kept := await ledger.new(timeout=30 * DAY), b"kept")
    ledger.skip(8 * DAY)
    counts = [await stored_chunks(ledger)]

    async def look():
        counts.append(await stored_chunks(ledger))
        if await ledger.read(files.of, expired[0].task_id):
            assert await fetch(ledger, expired[0]) == DATA

    after_each_write(ledger, monkeypatch, look)
    assert (await sweep.sweep(ledger)).pruned == 6
    assert max(earlier - later for earlier, later in pairwise(counts)) == CHUNKS_PER_COMMIT
    assert (counts[-1], await fetch(ledger, kept)) == (1, b"kept")


async def test_a_failed_attempts_files_are_hidden_at_once_and_freed_by_the_sweep(ledger):
    task = await ledger.new(launch=(Command(["x"], retry=Retry(2)), attempts.Pool("pool")))
    await ledger.write(attempts.claim, task.task_id, 1, "host")
    await store(ledger, task, DATA)
    await store(ledger, task, b"said", files.LOG)
    before = await stored_chunks(ledger)
    await ledger.change(attempts.attempt_ended, task, 1, Outcome(Status.FAILED, error="It broke."))
    assert [file.name for file in await ledger.read(files.of, task.task_id)] == [files.LOG]
    assert await stored_chunks(ledger) == before
    await sweep.sweep(ledger)
    assert await stored_chunks(ledger) == 1
