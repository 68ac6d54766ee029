"""The cards that show flows as they are now."""

from adapters.contract import Button, Card, Entry, Tone
from bot.presentation import cards, phrases
from bot.presentation.phrases import joined
from ledger.flows import steps
from ledger.flows.records import Flow, FlowStatus
from ledger.flows.steps import StepProgress
from ledger.tasks import records as tasks
from ledger.tasks.records import Status
from ledger.text import clip, one_line
from ledger.timing import spell_duration
from ledger.transaction import Tx

BLOCKED_ICON = "🚧"
_OWN_LOOKS = {FlowStatus.WAITING: ("⏸️", Tone.WARNING), FlowStatus.BLOCKED: (BLOCKED_ICON, Tone.WARNING)}
_STEPS_SHOWN = 9


def _look(flow: Flow) -> tuple[str, Tone]:
    return _OWN_LOOKS.get(flow.status) or (phrases.ICONS[Status(flow.status)], phrases.TONES[Status(flow.status)])


def heading(flow: Flow) -> str:
    return f"{_look(flow)[0]} {flow.title}"


def state(flow: Flow, now: int) -> str:
    if not flow.is_live:
        return phrases.outcome(Status(flow.status), flow.duration(now))
    since = flow.created_at if flow.status is FlowStatus.RUNNING else flow.updated_at
    return f"{flow.status} for {spell_duration(max(0, now - since))}"


def what_it_waits_for(flow: Flow, now: int) -> str:
    wait = flow.wait
    left = phrases.roughly(wait["until"] - now) if type(wait.get("until")) is int else ""
    if flow.status is FlowStatus.BLOCKED:
        return one_line((flow.blocked_summary or "").partition("\n")[0], 110)
    if wait.get("kind") == "approval":
        return joined("needs approval", f"{left} left" if left and wait.get("shown", True) else "")
    if isinstance(wait.get("event"), str):
        return joined(f"waits for {one_line(wait['event'], 40)}", left and f"{left} left")
    return left and f"goes on in {left}"


def entry(flow: Flow, now: int) -> Entry:
    note = ": ".join(filter(None, (one_line(flow.current_step or "", 40), what_it_waits_for(flow, now))))
    return Entry(heading(flow), flow.flow_id, joined("flow", state(flow, now)), note)


async def card(tx: Tx, flow: Flow, *, with_outcome: bool = False) -> Card:
    """Draw a flow's live card or, `with_outcome`, its details."""
    progress = steps.progress_of(flow)
    lines = await _step_lines(tx, flow, progress) if progress else [entry(flow, tx.now).note if flow.is_live else ""]
    lines.insert(0, await cards.waiting(tx, flow))
    buttons: list[Button] = [cards.cancel_button(flow.flow_id)] if flow.is_live else []
    if with_outcome:
        lines.append(clip(flow.error or flow.summary or "", cards.TEXT_WIDTH))
        buttons += [cards.retry_button(flow.flow_id)] if flow.can_be_retried else []
        if flow.runs_steps and (approval_id := flow.wait.get("approvalId")):
            lines.append(f"Decide with /tasks approve {approval_id}, or reject.")
    facts = joined(await cards.kind(tx, flow), state(flow, tx.now) if with_outcome or not flow.is_live else flow.status)
    text, footer = "\n".join(filter(None, lines)), cards.started_by(tx, flow)
    return Card(heading(flow), flow.flow_id, facts, text, footer=footer, buttons=tuple(buttons), tone=_look(flow)[1])


async def _step_lines(tx: Tx, flow: Flow, progress: list[StepProgress]) -> list[str]:
    done = sum(step.is_done for step in progress)
    first = max(0, min(done - _STEPS_SHOWN // 2, len(progress) - _STEPS_SHOWN))
    lines = [await _step_line(tx, flow, step) for step in progress[first : first + _STEPS_SHOWN]]
    later = len(progress) - first - len(lines)
    return [f"… {first} done" if first else "", *lines, f"… {later} more" if later else ""]


async def _step_line(tx: Tx, flow: Flow, step: StepProgress) -> str:
    if step.status == steps.SKIPPED:
        return f"➖ {step.id}: skipped"
    if step.is_done:
        icon, note = phrases.ICONS[Status.SUCCEEDED], step.verdict
    elif step.status == steps.PENDING:
        icon, note = "▫️", ""
    elif step.status == FlowStatus.RUNNING and step.task_id:
        task = await tasks.get(tx, step.task_id)
        icon, note = (
            _look(flow)[0],
            joined(await cards.outlook(tx, task), phrases.latest_word(task)),
        )
    else:
        icon, note = _look(flow)[0], step.verdict or what_it_waits_for(flow, tx.now)
    return f"{icon} {step.id}" + (f": {one_line(note, 110)}" if note else "")
