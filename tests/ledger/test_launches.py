"""Commands and prompts are stored in one JSON shape, which earlier releases wrote too."""

import json

import pytest

from ledger.tasks import launches
from ledger.tasks.launches import Command, Prompt, Retry

EARLIER = json.loads(
    """{"command": [], "cwd": null, "env": {}, "timeout": 5000, "input_text": "in", "input_task_id": null,
        "retry": {"attempts": 3, "delay": 1000, "longest_delay": 30000, "exponential": true, "jitter": false},
        "pipes": "json", "job": null, "arguments": {}, "makes_files": false, "prompt": null, "node": "n"}"""
)
OPTIONS = {"timeout": 5000, "input_text": "in", "retry": Retry(3, exponential=True), "pipes": "json", "node": "n"}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (
            {"command": ["make"], "cwd": "/src", "env": {"A": "1"}, "job": "build"},
            Command(["make"], "/src", {"A": "1"}, job="build", **OPTIONS),
        ),
        (
            {"prompt": {"agent": "main", "text": "Hi", "schema": {"type": "object"}, "also_in": []}, "env": {"A": "1"}},
            Prompt("main", "Hi", {"type": "object"}, **OPTIONS),
        ),
    ],
)
def test_what_an_earlier_release_stored_reads_whole_and_is_stored_again_alike(own, expected):
    assert launches.from_json(EARLIER | own) == expected
    stored = json.loads(json.dumps(launches.to_json(expected)))
    assert (launches.from_json(stored), stored["prompt"]) == (expected, (EARLIER | own)["prompt"])
