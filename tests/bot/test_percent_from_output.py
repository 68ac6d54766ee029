"""A percentage that was read from output can be cleared, and has only the time left that came with it."""

import pytest

from bot.operations import task_reports
from bot.operations.calls import Caller
from bot.presentation import phrases
from ledger.timing import MINUTE


@pytest.fixture
async def report(ledger):
    """Reports progress ten minutes after the report before, and returns the bar that a card then shows."""
    task = await ledger.started()

    async def report(**body):
        ledger.skip(10 * MINUTE)
        advance = task_reports.Advance.model_validate(body)
        reported = await ledger.write(task_reports.advance, Caller(), task.task_id, advance)
        return phrases.progress_bar(reported, reported.progress_at).lstrip("▰▱ ")

    return report


async def test_a_bar_has_its_own_time_left_or_none_and_can_be_cleared(report):
    assert await report(fromOutput=True, percent=50, secondsLeft=120) == "50% · about 2m left"
    assert await report(fromOutput=True, percent=10) == "10%"
    assert await report(fromOutput=True) == ""


async def test_a_percentage_that_the_work_states_stands(report):
    await report(fromOutput=True, percent=90, secondsLeft=5000)
    assert await report(percent=40) == "40% · about 30m left"
    assert (await report(fromOutput=True, percent=5)).startswith("40%")
    assert (await report(fromOutput=True)).startswith("40%")
