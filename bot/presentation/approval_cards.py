"""The cards that show a question, while it is open and once it is settled."""

from dataclasses import replace

from adapters.contract import Button, Card, Menu, Tone
from bot.presentation import cards
from bot.presentation.phrases import joined
from ledger.approvals import Approval
from ledger.questions.answers import AnswerKind
from ledger.tasks.records import TITLE_WIDTH
from taskbell_client.text import clip, one_line, width

_CHOICES_AS_BUTTONS = 4
_BUTTON_WIDTH = 30
_CUT = "This shows only a part. Read the file that comes with the question before you answer."


def question(approval: Approval, remark: str = "") -> Card:
    """Show an open question, with the controls that answer it."""
    is_cut = width(approval.prompt) > cards.TEXT_WIDTH or width(approval.preview) > cards.OUTPUT_WIDTH
    return Card(
        f"✋ {one_line(approval.title, TITLE_WIDTH)}",
        approval.approval_id,
        state(approval),
        "\n".join(filter(None, (clip(approval.prompt, cards.TEXT_WIDTH), _CUT * is_cut, remark))),
        clip(approval.preview, cards.OUTPUT_WIDTH),
        menu=Menu("Choose one", _controls(approval)[:-1]) if _has_menu(approval) else None,
        buttons=_controls(approval)[-1:] if _has_menu(approval) else _controls(approval),
        tone=Tone.WARNING,
    )


def state(approval: Approval) -> str:
    """Say what an open question waits for."""
    is_approval = approval.kind is AnswerKind.YES_NO and not approval.created_by
    return joined("needs approval" if is_approval else "needs an answer", approval.verdict if approval.votes else "")


def buttons(approval: Approval) -> tuple[Button, ...]:
    """Give the buttons for a row of a list. Where the choices are many, one button shows them."""
    controls = _controls(approval)
    return (Button("Choose", f"answer {approval.approval_id}"), controls[-1]) if _has_menu(approval) else controls


def decision(approval: Approval) -> Card:
    """Show the answer and who gave it. The question is left out, so this may be posted in another chat."""
    if approval.decision is None:
        return Card(f"✋ {approval.title}", approval.approval_id, state(approval), tone=Tone.WARNING)
    icon, tone = ("✅", Tone.GOOD) if approval.is_approved else ("⌛" if approval.has_expired else "🚫", Tone.NEUTRAL)
    return Card(f"{icon} {approval.title}", approval.approval_id, approval.verdict, tone=tone)


def settled(approval: Approval) -> Card:
    """Show a settled question: its text and preview with the decision, and no buttons."""
    return replace(
        decision(approval),
        text=clip(approval.prompt, cards.TEXT_WIDTH),
        output=clip(approval.preview, cards.OUTPUT_WIDTH),
    )


def current(approval: Approval) -> Card:
    return settled(approval) if approval.decision else question(approval)


def _has_menu(approval: Approval) -> bool:
    choices = approval.expects.choices
    return len(choices) > _CHOICES_AS_BUTTONS or any(width(choice) > _BUTTON_WIDTH for choice in choices)


def _controls(approval: Approval) -> tuple[Button, ...]:
    """Make a button for each answer. It names the question and not its flow, so it can never answer a later one."""
    kinds, controls = [option.kind for option in approval.options], []
    for number, option in enumerate(approval.options):
        verb = "form" if (approval.kind, option.kind) == (AnswerKind.FORM, "answer") else option.kind
        is_numbered = kinds.index(option.kind) != number or (option.kind == "answer" and approval.expects.choices)
        command = f"{verb} {approval.approval_id}" + (f"/{number}" if is_numbered else "")
        controls.append(Button(option.label, command, option.kind == "reject"))
    return tuple(controls)
