"""The cards that show an approval once it is settled."""

from dataclasses import replace

from adapters.contract import Card, Tone
from bot.presentation import cards
from ledger.approvals import Approval
from ledger.text import clip


def decision(approval: Approval) -> Card:
    """Show the answer and who gave it. The question is left out, so this may be posted in another chat."""
    icon, tone = ("✅", Tone.GOOD) if approval.is_approved else ("⌛" if approval.has_expired else "🚫", Tone.NEUTRAL)
    return Card(f"{icon} {approval.title}", approval.approval_id, approval.verdict, tone=tone)


def settled(approval: Approval) -> Card:
    """Show a settled question: its text and preview with the decision, and no buttons."""
    return replace(
        decision(approval),
        text=clip(approval.prompt, cards.TEXT_WIDTH),
        output=clip(approval.preview, cards.OUTPUT_WIDTH),
    )
