"""Work in a process of its own, past its limit on memory."""

import json

import pytest

from bot.agents import answers


async def test_an_answer_whose_check_runs_out_of_memory_counts_as_not_fitting():
    with pytest.raises(ValueError, match="too much memory"):
        await answers.as_json(json.dumps([1] * 300_000), {"anyOf": [{"items": {"type": "string"}}] * 5})
