"""The agents whose hooks are understood, and how they differ."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from taskbell_client.durations import SECOND


class Agent(NamedTuple):
    name: str
    title: str
    folder_variable: str
    settings_name: str
    events: tuple[str, ...]
    prompts_meanwhile: bool  # Its own permission prompt is shown while the hook waits, and not only afterwards.
    default_wait: int
    gives_way_to_a_key: bool = False
    is_headless: bool = False

    @property
    def settings_path(self) -> Path:
        folder = os.environ.get(self.folder_variable) or f"~/.{self.name}"
        return Path(os.path.expanduser(folder), self.settings_name).absolute()  # noqa: PTH111

    def as_it_runs(self) -> Agent:
        """Adjust for how the agent was started. `claude -p` has no prompt, so only the hook's own end lets it go on."""
        if self.name == "claude" and os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli":
            return self._replace(prompts_meanwhile=False, default_wait=_SHORT_WAIT, is_headless=True)
        return self


_SHORT_WAIT = 120 * SECOND
TOOL_EVENTS = ("PostToolUse", "PostToolUseFailure")
_COMMON_EVENTS = ("UserPromptSubmit", "PermissionRequest", "Stop", "Interrupt", "SessionEnd")

AGENTS = {
    "claude": Agent(
        "claude",
        "Claude Code",
        "CLAUDE_CONFIG_DIR",
        "settings.json",
        (*_COMMON_EVENTS, "StopFailure", *TOOL_EVENTS),
        prompts_meanwhile=True,
        default_wait=12 * 60 * 60 * SECOND,
    ),
    "codex": Agent(
        "codex",
        "Codex",
        "CODEX_HOME",
        "hooks.json",
        _COMMON_EVENTS,
        prompts_meanwhile=False,
        default_wait=_SHORT_WAIT,
        gives_way_to_a_key=True,
    ),
}
