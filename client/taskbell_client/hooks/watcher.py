"""A detached process for one turn. It holds the task's lease, and reports the end however that comes."""

from __future__ import annotations

import json
import shutil
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from taskbell_client.file_names import PATCH
from taskbell_client.git_changes import Baseline
from taskbell_client.hooks import files
from taskbell_client.hooks.agents import AGENTS, Agent
from taskbell_client.hooks.events import scrubber
from taskbell_client.hooks.sessions import Session
from taskbell_client.hooks.transcripts import Transcript
from taskbell_client.masking import clipped
from taskbell_client.run import Endpoint, Run, now
from taskbell_client.runner import processes
from taskbell_client.runner.connector import Connector
from taskbell_client.runner.spooled_run import SpooledRun
from taskbell_client.transport import Json, ReportError

_LOOK_EVERY_SECONDS = 0.25
_REPORT_EVERY_SECONDS = 5
_SHELLS_END_WITHIN_SECONDS = 2
_CANNOT_STOP = "is still at work, and can be stopped only at its terminal. The end of this turn will not be told."


class Watcher:
    def __init__(self, agent: Agent, session: Session, turn: Json, spooled: SpooledRun) -> None:
        self._agent = agent
        self._session = session
        self._turn = turn
        self._spooled = spooled
        self._run = spooled.run
        self._ancestors = [tuple(each) for each in turn["ancestors"]]
        self._has_ended = threading.Event()

    def watch(self, over: int) -> None:
        spooled, run = self._spooled, self._run
        store = self._session.folder / f"{run.key}.git"
        spooled.connector.spool.drop_unfinished(run.key)  # That of an earlier watcher, which was killed.
        spooled.reserve()
        reporting = threading.Thread(target=self._keep_reporting, daemon=True)
        reporting.start()
        if "ended_at" not in self._turn:
            Baseline.take(Path(self._turn["folder"]), store)
        result, run.ended_at = self._wait()
        self._has_ended.set()
        run.result = result | {"silent": result["status"] == "cancelled" or run.ended_at - run.began_at < over}
        spooled.save()
        if store.is_dir() and spooled.folder:
            patch, scrub = spooled.folder / PATCH, scrubber(spooled.connector, run.service)
            with suppress(OSError):
                if Baseline(Path(self._turn["folder"]), store).save_masked_patch(patch, scrub):
                    run.files[PATCH] = str(patch)
        shutil.rmtree(store, ignore_errors=True)
        reporting.join()
        spooled.hand_over()
        self._session.ending_path(run.key).unlink(missing_ok=True)
        self._session.prune_others()

    def _wait(self) -> tuple[Json, int]:
        began = time.monotonic()
        place = self._turn["transcript"]
        transcript = Transcript(place[0], place[1], self._turn["id"]) if place else None
        while True:
            # Looked at before the hook's own word, which an agent gives before it exits.
            is_gone = self._is_gone(is_early=time.monotonic() - began < _SHELLS_END_WITHIN_SECONDS)
            if ending := files.read_json(self._session.ending_path(self._run.key)):
                return ending["result"], ending["at"]
            result = transcript.ending() if transcript else None
            if is_gone and not result:
                result = {"status": "lost", "error": f"{self._agent.title} exited in the middle of its turn."}
            if result:
                self._close_turn()
                return result | {"error": clipped(result["error"])}, now()
            time.sleep(_LOOK_EVERY_SECONDS)

    def _is_gone(self, *, is_early: bool) -> bool:
        while self._ancestors:
            process = processes.find(self._ancestors[0][0])
            if process and process.identity == self._ancestors[0]:
                return False
            if not (is_early and self._ancestors[1:]):
                return True
            del self._ancestors[0]
        return False

    def _close_turn(self) -> None:
        with suppress(OSError):
            if (turn := self._session.open_turn()) and turn["run"]["key"] == self._run.key:
                self._session.save_turn(turn | {"ended_at": now()})
                self._session.settle_requests(of_subagents=False)

    def _keep_reporting(self) -> None:
        while not self._has_ended.is_set():
            with suppress(ReportError):
                if (task := self._spooled.reporter.progress({}))["status"] == "cancelled":
                    text = f"{self._agent.title} in {self._run.request['label']} {_CANNOT_STOP}"
                    self._spooled.transport.send_message({"text": text, "taskId": task["taskId"]}, self._run.key)
                    return
            self._has_ended.wait(_REPORT_EVERY_SECONDS)


def main() -> None:
    given = json.load(sys.stdin)
    run = Run.from_json(given["turn"]["run"])
    run.service = given["service"] and Endpoint(*given["service"])
    with closing(SpooledRun(Connector.from_json(given["connector"]), run, lambda _: None)) as spooled:
        Watcher(AGENTS[given["agent"]], Session(Path(given["session"])), given["turn"], spooled).watch(given["over"])
