"""Turn an agent's request for permission into an approval in its requester's chat."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from acp import schema

from bot.agents import changes
from bot.settings.agents import AgentSettings
from ledger import approvals
from ledger.agents import turns
from ledger.agents.turns import Turn
from ledger.approvals import Approval, Approvers, Audience, Option
from ledger.database import Ledger
from ledger.delivery.notices import NoticePayload
from ledger.questions.answers import Expected
from ledger.transaction import Tx
from taskbell_client.previews import masked_preview, spelled_out
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip, one_line, width

_MOST_OPTIONS = 5
_MOST_DETAILS = 256 * 1024
_CUT = "This is over 256 KiB, so only its start is shown. Allowing it allows the rest too."
# `/tasks approve` and `reject` take the first of their kind, which must never be an "always".
_ORDER = ("allow_once", "allow_always", "reject_once", "reject_always")


class Permissions:
    def __init__(
        self,
        ledger: Ledger,
        turn: Turn,
        name: str,
        agent: AgentSettings,
        next_change: Callable[[], Awaitable[None]],
        scrub: Scrubber,
    ) -> None:
        self._ledger = ledger
        self._turn = turn
        self._name = name
        self._agent = agent
        self._next_change = next_change
        self._scrub = scrub
        self._one_at_a_time = asyncio.Lock()

    async def __call__(self, call: dict[str, Any], offered: list[schema.PermissionOption]) -> str | None:
        """Ask, and return the chosen option's id. None if the turn is over, or no option refuses."""
        by_kind = {option.kind: option.option_id for option in reversed(offered)}
        if call.get("kind", "other") in self._agent.auto_allow and "allow_once" in by_kind:
            return by_kind["allow_once"]
        offered = sorted(offered, key=lambda option: _ORDER.index(option.kind))
        offered = (
            offered
            if len(offered) <= _MOST_OPTIONS
            else [option for option in offered if by_kind[option.kind] == option.option_id]
        )
        async with self._one_at_a_time:
            approval = await self._ledger.write(self._ask, await self._question(call), offered)
            while approval and approval.decision is None:
                await self._next_change()
                is_due = self._ledger.clock() >= approval.deadline_at
                approval = await (self._ledger.write if is_due else self._ledger.read)(_current, approval, is_due)
        if approval is None or approval.decision == approvals.WITHDRAWN:
            return None
        return offered[int(approval.chosen.id)].option_id if approval.chosen else by_kind.get("reject_once")

    async def _question(self, call: dict[str, Any]) -> NoticePayload:
        scrub = self._scrub
        title, paths = scrub(spelled_out(str(call.get("title", "use a tool")))), scrub(changes.paths_of(call))
        heading = one_line(f"{self._name} asks: {title}", 80)
        details = await changes.details_of(call)
        shown = await asyncio.to_thread(masked_preview, details[: 2 * _MOST_DETAILS], scrub)
        is_cut = max(len(details), width(shown)) > _MOST_DETAILS
        text = [_CUT if is_cut else "", "" if title in heading else clip(title, _MOST_DETAILS), paths]
        return NoticePayload(heading, text="\n".join(filter(None, text)), output=clip(shown, _MOST_DETAILS))

    async def _ask(self, tx: Tx, question: NoticePayload, offered: list[schema.PermissionOption]) -> Approval | None:
        if not (offered and await turns.is_open(tx, self._turn)):
            return None
        options = [
            Option(
                str(number),
                one_line(self._scrub(option.name), 30) or option.kind,
                "approve" if option.kind.startswith("allow") else "reject",
            )
            for number, option in enumerate(offered)
        ]
        expects, timeout = Expected(options=tuple(options)), tx.timing.permission_timeout
        return await approvals.ask(
            tx, self._turn, question, Approvers(), timeout, expects, audience=Audience.FIRST_APPROVER
        )


async def _current(tx: Tx, approval: Approval, is_due: bool) -> Approval | None:
    found = await approvals.find(tx, approval.approval_id)
    return await approvals.expire_if_due(tx, found) if found and is_due else found
