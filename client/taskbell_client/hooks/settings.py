"""Put our hooks into an agent's settings file, and take them out."""

from __future__ import annotations

import codecs
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from taskbell_client.durations import SECOND
from taskbell_client.hooks import files, json_text
from taskbell_client.hooks.agents import TOOL_EVENTS, Agent
from taskbell_client.location import state_folder
from taskbell_client.transport import Json

# Python exits 2 if our file has been moved, and an agent would then refuse every prompt.
_ENDING = " || true # taskbell"
_BY_HAND = r"\S*taskbell(\.pyz)? hook {}( --\S+( [^\s;&|]+)?)*"
_SECONDS_TO_SPARE = 30
_SECONDS_AT_AN_END = 3  # The most that Codex allows.


class BadSettingsFile(Exception):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} {fault}. It was left as it is.")


def install(agent: Agent, options: Sequence[str], wait: int) -> bool:
    """Add our hooks, and return whether anything changed. `options` go on the hook's command line."""
    mark, text = _read(agent.settings_path)
    command = _command([*_program(), "hook", agent.name, *options])
    wanted = {event: _handler(agent, event, command, wait) for event in agent.events}
    present = [(path[1], handler) for path, handler in _ours(text, agent)]
    if len(present) == len(wanted) and dict(present) == wanted:
        return False
    text = _without_ours(text, agent)
    if "hooks" not in json.loads(text):
        text = json_text.append(text, [], {}, "hooks")
    for event, handler in wanted.items():
        group = {"hooks": [handler]}
        if event in json.loads(text)["hooks"]:
            text = json_text.append(text, ["hooks", event], group)
        else:
            text = json_text.append(text, ["hooks"], [group], event)
    _write(agent.settings_path, mark, text)
    return True


def uninstall(agent: Agent) -> bool:
    """Remove our hooks, and return whether anything changed."""
    mark, text = _read(agent.settings_path)
    if (rest := _without_ours(text, agent)) != text:
        _write(agent.settings_path, mark, rest)
    return rest != text


def _program() -> list[str]:
    """Return the command that runs this very program, whatever the agent's PATH is."""
    path = Path(sys.argv[0]).absolute()
    return [sys.executable, *(("-m", path.parent.name) if path.name == "__main__.py" else (str(path),))]


def _command(words: Sequence[str]) -> str:
    state = f"TASKBELL_STATE_DIR={shlex.quote(str(state_folder()))} " if os.environ.get("TASKBELL_STATE_DIR") else ""
    away = "cd / && " if words[1] == "-m" else ""  # Or else modules would be imported from the agent's project.
    return f"{away}{state}{shlex.join(words)}{_ENDING}"


def _handler(agent: Agent, event: str, command: str, wait: int) -> Json:
    handler = {"type": "command", "command": command}
    if event in TOOL_EVENTS:
        return handler | {"async": True}
    if event == "PermissionRequest":
        hint = {"statusMessage": "Asking in chat. Press Space to answer here"} if agent.gives_way_to_a_key else {}
        return handler | {"timeout": wait // SECOND + _SECONDS_TO_SPARE, **hint}
    return handler | {"timeout": _SECONDS_AT_AN_END if event in ("Interrupt", "SessionEnd") else _SECONDS_TO_SPARE}


def _ours(text: str, agent: Agent) -> Iterator[tuple[list[json_text.Key], Json]]:
    for event, groups in json.loads(text).get("hooks", {}).items():
        for group_index, group in _objects_in(groups):
            for index, handler in _objects_in(group.get("hooks")):
                command = str(handler.get("command"))
                is_installed = command.endswith(_ENDING) and f" hook {agent.name} " in command
                if is_installed or re.fullmatch(_BY_HAND.format(agent.name), command):
                    yield ["hooks", event, group_index, "hooks", index], handler


def _objects_in(values: object) -> list[tuple[int, Json]]:
    return [each for each in enumerate(values) if isinstance(each[1], dict)] if isinstance(values, list) else []


def _without_ours(text: str, agent: Agent) -> str:
    """Remove our hooks from the text. A group, an event or the whole `hooks` goes too if it held nothing else."""
    while found := next(_ours(text, agent), None):
        path = found[0]
        for length in (3, 2, 1):
            container: Any = json.loads(text)
            for key in path[:-1]:
                container = container[key]
            if len(container) > 1:
                break
            path = path[:length]
        text = json_text.remove(text, path)
    return text


def _read(path: Path) -> tuple[bytes, str]:
    """Return the file's byte-order mark and its text, checked."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        data = b""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadSettingsFile(path, "is in UTF-16: save it as UTF-8")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    text = data[len(mark) :].decode(errors="surrogateescape")
    text = text if text.strip() else "{}\n"
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadSettingsFile(path, f"is not plain JSON ({error})") from None
    hooks = values.get("hooks", {}) if isinstance(values, dict) else None
    if not isinstance(hooks, dict):
        raise BadSettingsFile(path, "must hold an object, whose `hooks` is an object too")
    for event, groups in hooks.items():
        if event[:1].isupper() and not isinstance(groups, list):
            raise BadSettingsFile(path, f"must have a list as `hooks.{event}`")
    return mark, text


def _write(path: Path, mark: bytes, text: str) -> None:
    target = path.resolve()  # A link into someone's dotfiles stays a link.
    if target.exists() and not os.access(target, os.W_OK):
        raise BadSettingsFile(path, "is read-only")
    files.replace(target, mark + text.encode(errors="surrogateescape"), sync=True)
