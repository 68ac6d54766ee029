"""Stopping a tree of real processes."""

import asyncio
import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest

from taskbell_client.runner import orphans, spool_recovery
from tests.fakes.waiting import until

FORTY = "for n in $(seq 40); do %s -c '%s sleep 50; touch later' & done; wait; touch later"


@pytest.fixture
def start(tmp_path):
    mark, started = {"TEST_MARK": uuid.uuid4().hex}, []

    async def start(script, sleepers):
        started.append(subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=os.environ | mark, process_group=0))
        root = psutil.Process(started[0].pid)
        await until(lambda: sum(child.name() == "sleep" for child in root.children(recursive=True)) == sleepers)
        return mark

    yield start
    orphans.stop(mark, 0)
    started[0].wait()


@pytest.mark.parametrize(
    ("shell", "prelude", "grace"),
    [("sh", "", 30_000), ("bash", "set -m;", 30_000), ("sh", 'trap "" TERM;', 100)],
    ids=["plain", "job control", "killed"],
)
async def test_no_later_line_starts(start, tmp_path, shell, prelude, grace):
    mark = await start(FORTY % (shell, prelude), 40)
    assert await asyncio.to_thread(orphans.stop, mark, grace)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suspended", [False, True])
async def test_traps_run_with_the_commands_that_they_start(start, tmp_path, suspended):
    inner = """sh -c 'trap "touch term; exit 1" TERM; sleep 50; touch later'"""
    mark = await start(f"echo $$ > pid; trap 'touch exit' EXIT; {inner}; touch later", 1)
    if suspended:
        os.killpg(int((tmp_path / "pid").read_text()), signal.SIGSTOP)
    assert await asyncio.to_thread(orphans.stop, mark, 30_000)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["exit", "pid", "term"]


def test_on_macos_a_lost_attempt_does_not_claim_that_all_is_stopped(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert spool_recovery.lost_attempt("died", True)["error"].endswith("may still be running.")
