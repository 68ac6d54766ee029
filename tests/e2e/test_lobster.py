"""The same generated files in Lobster from npm and in Taskbell's engine, each with a real shell."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.ledgers import ClockedLedger
from tests.support.lobster_files import SUB_FLOW, Generator
from tests.support.step_runner import StepRunner
from tests.support.work import Simulator

MODULES = Path(os.environ.get("TASKBELL_TEST_NODE_MODULES", ""))
FILES = int(os.environ.get("TASKBELL_TEST_LOBSTER_FILES", "12"))
ANSWER = {"x": "an answer", "n": 4}
pytestmark = pytest.mark.skipif(not MODULES.name, reason="needs Lobster from npm: set TASKBELL_TEST_NODE_MODULES")


def approves(seed):
    return seed % 5 != 4


def in_lobster(folder, seed):
    def call(*args):
        env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LOBSTER_STATE_DIR": str(folder / "state")}
        ran = subprocess.run([MODULES / ".bin" / "lobster", *args], cwd=folder, env=env, capture_output=True)
        return json.loads(ran.stdout)

    result = call("run", "--mode", "tool", "--file", "flow.yaml")
    while asked := result.get("requiresApproval") or result.get("requiresInput"):
        is_form = result["status"] == "needs_input"
        answer = (
            ["--response-json", json.dumps(ANSWER)] if is_form else ["--approve", "yes" if approves(seed) else "no"]
        )
        result = call("resume", "--token", asked["resumeToken"], *answer)
    if not result["ok"]:
        assert "command failed (3)" in result["error"]["message"]
    return {"ok": "succeeded"}.get(result.get("status"), result.get("status", "failed")), result.get("output")


async def in_taskbell(runner, text, seed):
    flow = await runner.run(text)
    while flow.is_live:
        is_form = flow.wait["kind"] == "input"
        flow = await (
            runner.answer("answer", ANSWER) if is_form else runner.answer("approve" if approves(seed) else "reject")
        )
    return flow


@pytest.mark.parametrize("seed", range(FILES))
async def test_a_generated_file_has_the_same_outcome_and_output(tmp_path, seed):
    text, theirs, ours = json.dumps(Generator(seed).file(), indent=1), tmp_path / "lobster", tmp_path / "taskbell"
    for folder in (theirs, ours):
        folder.mkdir()
        for name, contents in (("flow.yaml", text), ("sub.json", json.dumps(SUB_FLOW)), ("trace", "")):
            (folder / name).write_text(contents)
    status, output = in_lobster(theirs, seed)
    async with ClockedLedger(tmp_path / "ledger.sqlite") as ledger:
        runner = StepRunner(Simulator(ledger, ours))
        flow = await in_taskbell(runner, text, seed)
    assert (flow.status, (ours / "trace").read_text()) == (status, (theirs / "trace").read_text()), flow.error
    if runner.ran[-1] == "last":
        assert [flow.summary] == [each.strip("\n") for each in output]
