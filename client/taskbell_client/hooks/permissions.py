"""Put a permission request to the chat. Only a person's answer is a decision; anything else is left to the agent."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from taskbell_client.cli.streams import warn
from taskbell_client.durations import SECOND
from taskbell_client.hooks import tool_calls
from taskbell_client.hooks.events import Hook, ancestors
from taskbell_client.hooks.sessions import Session
from taskbell_client.hooks.terminal import CommandStart, Keyboard
from taskbell_client.questions import Question, question_body
from taskbell_client.reporter import Reporter
from taskbell_client.run import Run
from taskbell_client.runner import processes
from taskbell_client.runner.connector import Connector
from taskbell_client.speaking import Place
from taskbell_client.transport import Json, ReportError, Transport, Unreachable

_NEED_THE_TERMINAL = ("AskUserQuestion", "ExitPlanMode")  # Their prompts ask for more than a yes.
_SETTLED = "it was settled at the terminal"
_LEFT = "it is left to the terminal"
_LOOK_EVERY_SECONDS = 0.2
_LOOK_AT_PROCESSES_EVERY_SECONDS = 1
_POLL_SECONDS = 2
_PATIENCE_SECONDS = 4
_OUTAGE_SECONDS = {True: 120, False: 15}  # By whether the agent shows its own prompt meanwhile.


def decide(hook: Hook, session: Session, event: Json) -> Json | None:
    if event.get("tool_name") in _NEED_THE_TERMINAL or not hook.wait:
        return None
    if hook.agent.is_headless and session.unanswered_path.exists():
        return None  # Nobody is at the chat, and each further request would hold the agent up as long.
    request = session.open_request(event)
    try:
        reason_to_stop = _Reasons(hook, request, event)
        pending = _PendingQuestion(hook, _body(hook, event), session.open_turn())
        state = pending.wait(reason_to_stop)
    finally:
        request.unlink(missing_ok=True)
    if state.get("status") == "expired":
        session.unanswered_path.touch()
    if state.get("status") == "approved":
        decision = {"behavior": "allow"}
    elif state.get("status") == "declined":
        decision = {"behavior": "deny", "message": f"This was denied in chat by {state.get('answeredBy')}."}
    else:
        return None
    return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}


def _body(hook: Hook, event: Json) -> Json:
    action, detail = tool_calls.describe(event)
    given, folder = event.get("tool_input"), Path(event.get("cwd") or Path.cwd())
    why = given.get("description") if isinstance(given, dict) else None
    text = f"{hook.agent.title} in {folder.name or folder} asks to {action}" + (f"\n{why}" if why else "")
    body = question_body(text, hook.scrubber(), detail=detail)
    return body | {"timeoutSeconds": hook.wait / SECOND}


class _Reasons:
    """Called to learn why a question should be withdrawn, if it should."""

    def __init__(self, hook: Hook, request: Path, event: Json) -> None:
        self._request = request
        self._signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda number, _: self._signals.append(number))
        self._keyboard = Keyboard(hook.agent.name) if hook.agent.gives_way_to_a_key else None
        self._ancestors = [pid for pid, _ in ancestors(hook.agent)]
        self._start: CommandStart | None = None
        if hook.agent.prompts_meanwhile and event.get("tool_name") == "Bash":
            with suppress(LookupError, TypeError):
                self._start = CommandStart(event["tool_input"]["command"], self._ancestors[-1])
        self._look_at = 0.0

    def __call__(self) -> str | None:
        if self._signals or not self._request.exists():
            return _SETTLED
        if self._keyboard and self._keyboard.was_used():
            return _LEFT
        if time.monotonic() < self._look_at:
            return None
        self._look_at = time.monotonic() + _LOOK_AT_PROCESSES_EVERY_SECONDS
        if not all(map(processes.is_alive, self._ancestors[:1])):
            return "the agent has exited"
        return _SETTLED if self._start and self._start.has_happened() else None


class _PendingQuestion:
    """Talks to the service in threads, so that a service that hangs cannot hold the agent up."""

    def __init__(self, hook: Hook, body: Json, turn: Json | None) -> None:
        self._hook = hook
        self._body = body
        self._turn = turn
        # With no fallback: a question in the ledger is of no use while no service is there to post it.
        self._connect = Connector(hook.connector.folder)
        self._state: Json = {}
        self._heard_at = time.monotonic()
        self._was_tried = threading.Event()
        self._is_over = threading.Event()

    def wait(self, reason_to_stop: Callable[[], str | None]) -> Json:
        """Return the question's last state, or nothing if it was given up."""
        agent, deadline = self._hook.agent, time.monotonic() + self._hook.wait / SECOND
        threading.Thread(target=self._ask, daemon=True).start()
        while not self._is_over.wait(_LOOK_EVERY_SECONDS):
            patience = _OUTAGE_SECONDS[agent.prompts_meanwhile] if self._state else _PATIENCE_SECONDS
            if reason := reason_to_stop():
                self._withdraw({"reason": reason})
            elif time.monotonic() >= deadline:
                return self._withdraw({"expired": True})
            elif time.monotonic() - self._heard_at > patience:
                warn("The service does not answer.")  # If it has the question, its lease runs out.
            elif self._state.get("obstacle") and not agent.prompts_meanwhile:
                self._withdraw({"reason": _LEFT})
            else:
                continue
            return {}
        return self._state

    def _ask(self) -> None:
        try:
            with closing(self._connect(self._hook.service)) as transport:
                question = Question(transport, self._body, self._place(transport), warn)
                self._state = question.poll()
                self._was_tried.set()
                while self._state["status"] == "open":
                    try:
                        self._state, self._heard_at = question.poll(_POLL_SECONDS), time.monotonic()
                    except Unreachable:
                        time.sleep(0.5)
        except (ReportError, ValueError) as error:
            warn(str(error))
        finally:
            self._was_tried.set()
            self._is_over.set()

    def _place(self, transport: Transport) -> Place:
        """Register the turn's task, and give the question's place.

        The watcher uses the same key, so they make one task.
        """
        task = Reporter(transport, Run.from_json(self._turn["run"])).register() if self._turn else {}
        return Place(self._hook.to, task["taskId"] if task.get("status") in ("queued", "running") else None)

    def _withdraw(self, body: Json) -> Json:
        """Return its final state, which holds an answer that came first."""
        final: Json = {}

        def withdraw() -> None:
            self._was_tried.wait()
            with suppress(ReportError, KeyError, ValueError), closing(self._connect(self._hook.service)) as transport:
                final.update(transport.withdraw_question(self._state["questionId"], body))

        thread = threading.Thread(target=withdraw, daemon=True)
        thread.start()
        thread.join(_PATIENCE_SECONDS)
        return final
