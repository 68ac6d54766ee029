"""Act on one hook event. Only a permission request uses the network: a turn is left to a detached watcher."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from taskbell_client.hooks import files
from taskbell_client.hooks.agents import TOOL_EVENTS, Agent
from taskbell_client.hooks.sessions import Session
from taskbell_client.masking import secret_values
from taskbell_client.run import Endpoint, Run, now
from taskbell_client.runner import detached, local_settings, processes
from taskbell_client.runner.connector import Connector
from taskbell_client.runner.spooled_run import LEASE_SECONDS
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip
from taskbell_client.transport import Json

_TEXT_WIDTH = 16_000
_MOST_ANCESTORS = 5


class Hook(NamedTuple):
    agent: Agent
    connector: Connector
    service: Endpoint | None
    to: str | None
    over: int
    wait: int

    def scrubber(self) -> Scrubber:
        return scrubber(self.connector, self.service)


def scrubber(connector: Connector, service: Endpoint | None) -> Scrubber:
    token = [service.token] if service else []
    return Scrubber([*local_settings.read(connector.folder).secrets, *secret_values(os.environ), *token])


def handle(hook: Hook, event: Json) -> Json | None:
    """Return what the agent is to read, if anything."""
    name = event.get("hook_event_name")
    session = Session.of(hook.connector.folder, hook.agent.name, str(event.get("session_id")))
    if name == "PermissionRequest":
        from taskbell_client.hooks import permissions  # Not at the top, for the sake of start-up time.

        return permissions.decide(hook, session, event)
    if name in TOOL_EVENTS:
        session.settle_request(event)
    elif event.get("agent_id"):
        pass  # A subagent's turns are part of the main one.
    elif name == "UserPromptSubmit":
        session.unanswered_path.unlink(missing_ok=True)
        turn = session.open_turn()
        if not (turn and turn["id"] and turn["id"] == _turn_id(event)):
            _end(hook, session, {"status": "cancelled", "error": "A new prompt took its place."})
            _watch(hook, session, _new_turn(hook, event, now()))
    elif name in ("Stop", "StopFailure"):
        if event.get("stop_hook_active") and (last := session.turn()) and "ended_at" in last:
            # Another hook made the agent go on after it had stopped.
            session.save_turn(_new_turn(hook, event, last["ended_at"]))
        _end(hook, session, _result(hook, event))
    elif name in ("Interrupt", "SessionEnd"):
        error = "It was interrupted." if name == "Interrupt" else "Its session was closed."
        _end(hook, session, {"status": "cancelled", "error": error})
        session.settle_requests(of_subagents=name == "SessionEnd")
    return None


def _turn_id(event: Json) -> object:
    return event.get("turn_id") or event.get("prompt_id")


def _new_turn(hook: Hook, event: Json, began_at: int) -> Json:
    folder, scrub, run = Path(event.get("cwd") or Path.cwd()), hook.scrubber(), Run({})
    run.began_at = began_at
    run.request = {
        "task": clip(scrub(f"{hook.agent.title}: {event.get('prompt') or 'a turn'}"), _TEXT_WIDTH),
        "label": clip(scrub(folder.name or str(folder)), 200),
        "runtime": "acp",
        "runId": run.key,
        "sourceId": run.key,  # Turns in one folder are not runs of recurring work.
        "to": hook.to,
        "notifyPolicy": "done_only",
        "leaseSeconds": LEASE_SECONDS,
        "host": socket.gethostname() or None,
    }
    transcript, size = event.get("transcript_path"), 0
    with suppress(OSError, TypeError):
        size = Path(transcript or "").stat().st_size
    return {
        "id": _turn_id(event),
        "run": run.to_json(),
        "folder": str(folder),
        "transcript": [transcript, size] if transcript else None,
        "ancestors": ancestors(hook.agent),
    }


def ancestors(agent: Agent) -> list[tuple[int, float]]:
    """The processes that may be the agent, nearest first. The first few may be shells that end with this hook."""
    found: list[tuple[int, float]] = []
    process = processes.find(os.getppid())
    while process and len(found) < _MOST_ANCESTORS:
        found.append(process.identity)
        if any(Path(word).name.startswith(agent.name) for word in processes.arguments_of(process.pid)[:1]):
            return found[-1:] if len(found) <= 2 else found
        process = processes.find(process.parent) if process.parent else None
    return found


def _result(hook: Hook, event: Json) -> Json:
    scrub, words = hook.scrubber(), event.get("last_assistant_message")
    if event["hook_event_name"] == "Stop":
        return {"status": "succeeded", "summary": clip(scrub(str(words)), _TEXT_WIDTH) if words else None}
    lines = (f"{hook.agent.title} stopped on an error: {event.get('error') or 'unknown'}.", event.get("error_details"))
    return {"status": "failed", "error": clip(scrub("\n".join(map(str, filter(None, (*lines, words))))), _TEXT_WIDTH)}


def _end(hook: Hook, session: Session, result: Json) -> None:
    session.settle_requests(of_subagents=False)
    if not (turn := session.open_turn()):
        return
    turn["ended_at"] = now()
    files.write_json(session.ending_path(turn["run"]["key"]), {"result": result, "at": turn["ended_at"]})
    watcher = turn.get("watcher") and processes.find(turn["watcher"][0])
    if watcher and list(watcher.identity) == turn["watcher"]:
        session.save_turn(turn)
    else:
        _watch(hook, session, turn)


def _watch(hook: Hook, session: Session, turn: Json) -> None:
    session.save_turn(turn)
    handed_over = {
        "connector": hook.connector.to_json(),
        "service": hook.service,
        "session": str(session.folder),
        "agent": hook.agent.name,
        "over": hook.over,
        "turn": turn,
    }
    started = detached.start(f"{__package__}.watcher", handed_over, with_libraries=bool(hook.connector.fallback))
    if watcher := processes.find(started.pid):
        session.save_turn(turn | {"watcher": watcher.identity})
