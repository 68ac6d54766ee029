"""The page shows the end of a log, however long its lines are."""

import io

import pytest

from bot.operations import views
from ledger import file_transfers
from ledger.tasks import files

LIMIT = 64 * 1024


async def end_of(ledger, log):
    task = await ledger.started()
    await file_transfers.store(ledger, task.task_id, files.LOG, io.BytesIO(log.encode()))
    return await ledger.read(views.end_of_log, task, LIMIT)


@pytest.mark.parametrize("ending", ["", "\n", "\nBye\n"])
@pytest.mark.parametrize("letter", ["x", "€"])
async def test_the_end_of_a_very_long_line_is_shown(sqlite_ledger, letter, ending):
    log = f"first\n{letter * 100_000} the end{ending}"
    text, is_cut = await end_of(sqlite_ledger, log)
    assert (is_cut, log.endswith(text), len(text.encode()) > LIMIT // 2) == (True, True, True)


async def test_a_short_line_at_the_cut_is_left_out_whole(sqlite_ledger):
    text, _ = await end_of(sqlite_ledger, "a whole line\n" * 10_000)
    assert set(text.splitlines()) == {"a whole line"}
