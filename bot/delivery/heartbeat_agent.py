"""Find the agent that phrases heartbeats, and its checklist."""

import re
from contextlib import suppress

from bot.operations.access import Actor
from bot.settings.provider import SettingsProvider
from ledger.addresses import Address
from ledger.agents.heartbeat import HeartbeatAgent
from ledger.database import Ledger
from ledger.tasks.records import MAIN
from taskbell_client.scrubbing import printable

_CHECKLIST_CHARACTERS = 16_000


def heartbeat_agent_of(settings: SettingsProvider, ledger: Ledger) -> HeartbeatAgent | None:
    agent = settings.current.agents.get(MAIN)
    if agent is None:
        return None

    def may_talk(person_id: str, place: Address, also_in: tuple[Address, ...]) -> bool:
        return Actor.of(ledger.rules().people, person_id, place, also_in).is_allowed(agent.allow)

    return HeartbeatAgent(may_talk, _checklist(settings))


def _checklist(settings: SettingsProvider) -> str:
    """Read the checklist. A file of only headings, comments and empty bullets counts as none."""
    with (
        suppress(OSError),
        (settings.folder.path / "HEARTBEAT.md").open(encoding="utf-8-sig", errors="replace") as file,
    ):
        text = printable(file.read(_CHECKLIST_CHARACTERS)).strip()
        if re.search(r"\w", re.sub(r"(?m)^\s*#.*$|(?s:<!--.*?-->)", "", text)):
            return text
    return ""
