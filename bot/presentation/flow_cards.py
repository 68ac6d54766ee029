"""The cards that show flows as they are now."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from adapters.contract import Button, Card, Entry, Tone
from bot.presentation import cards, phrases
from bot.presentation.phrases import joined
from ledger.flows import steps
from ledger.flows.records import Flow, FlowStatus
from ledger.flows.runs import RunStatus
from ledger.flows.steps import StepProgress
from ledger.tasks import records as tasks
from ledger.tasks.records import Status
from ledger.timing import spell_duration
from ledger.transaction import Tx
from taskbell_client.text import clip, one_line, plural

BLOCKED_ICON = "🚧"
_OWN_LOOKS = {FlowStatus.WAITING: ("⏸️", Tone.WARNING), FlowStatus.BLOCKED: (BLOCKED_ICON, Tone.WARNING)}
_STEP_ICONS: dict[str, str] = {
    RunStatus.PENDING: "▫️",
    RunStatus.WAITING: "⏸️",
    RunStatus.BLOCKED: BLOCKED_ICON,
    RunStatus.SKIPPED: "➖",
    steps.NOT_RUN: "➖",
}
_COUNTED: dict[str, str] = {
    RunStatus.SUCCEEDED: "done",
    **{status: status for status in ("failed", "blocked", "running", "waiting", "cancelled", "skipped")},
    RunStatus.PENDING: "to go",
    steps.NOT_RUN: "not run",
}
_STEPS_SHOWN = 9
_PARTS_SHOWN = 5
_NOTE_WIDTH = 110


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
    if flow.status is FlowStatus.BLOCKED:
        return one_line((flow.blocked_summary or "").partition("\n")[0], _NOTE_WIDTH)
    return _described(flow.wait, now)


def _described(wait: Mapping[str, Any], now: int) -> str:
    left = phrases.roughly(wait["until"] - now) if type(wait.get("until")) is int else ""
    if wait.get("kind") in ("approval", "input"):
        needed = "needs approval" if wait["kind"] == "approval" else "needs an answer"
        return joined(needed, f"{left} left" if left and wait.get("shown", True) else "")
    if isinstance(wait.get("event"), str):
        return joined(f"waits for {one_line(wait['event'], 40)}", left and f"{left} left")
    return left and f"goes on in {left}"


def entry(flow: Flow, now: int) -> Entry:
    note = ": ".join(filter(None, (one_line(flow.current_step or "", 40), what_it_waits_for(flow, now))))
    return Entry(heading(flow), flow.flow_id, joined("flow", state(flow, now)), note)


async def card(tx: Tx, flow: Flow, *, with_outcome: bool = False) -> Card:
    """Draw a flow's live card or, `with_outcome`, its details."""
    progress = await steps.progress_of(tx, flow, items_shown=2 * _PARTS_SHOWN)
    lines = await _step_lines(tx, progress) if progress else [entry(flow, tx.now).note if flow.is_live else ""]
    lines.insert(0, await cards.waiting(tx, flow))
    buttons: list[Button] = [cards.cancel_button(flow.flow_id)] if flow.is_live else []
    if with_outcome:
        lines.append(clip(outcome_text(flow) if not flow.is_live else "", cards.TEXT_WIDTH))
        buttons += [cards.retry_button(flow.flow_id)] if flow.can_be_retried else []
        if flow.runs_steps and (approval_id := flow.wait.get("approvalId")):
            is_input = flow.wait.get("kind") == "input"
            lines.append(
                f"Answer with /tasks answer {approval_id} VALUE."
                if is_input
                else f"Decide with /tasks approve {approval_id}, or reject."
            )
    facts = joined(await cards.kind(tx, flow), state(flow, tx.now) if with_outcome or not flow.is_live else flow.status)
    text, footer = "\n".join(filter(None, lines)), cards.started_by(tx, flow)
    return Card(heading(flow), flow.flow_id, facts, text, footer=footer, buttons=tuple(buttons), tone=_look(flow)[1])


def outcome_text(flow: Flow) -> str:
    """Give the text that a flow ended with.

    A flow that succeeded has an error too, if it went on after a step had failed.
    """
    return "\n".join(filter(None, (flow.blocked_summary if flow.is_live else flow.error, flow.summary)))


def retry_remark(subject: object) -> str:
    is_stored = isinstance(subject, Flow) and subject.runs_steps
    return " It uses the file as it was stored at the start. To use an edit, start it afresh." if is_stored else ""


def step_icon(step: StepProgress) -> str:
    return _STEP_ICONS.get(step.status) or phrases.ICONS[Status(step.status)]


def step_note(step: StepProgress, now: int) -> str:
    """Say what is known of a step besides what its task reports."""
    if step.status in (RunStatus.SKIPPED, steps.NOT_RUN):
        return joined(step.status.replace("_", " "), step.verdict)
    uncounted = step.failures > step.counts.get(RunStatus.FAILED, 0) + step.counts.get(RunStatus.BLOCKED, 0)
    failures = f"{plural(step.failures, 'step')} failed" if uncounted else ""
    return joined(tally(step.counts), failures, step.error, step.verdict, _described(step.wait, now))


def tally(counts: Mapping[str, int]) -> str:
    return joined(*(f"{counts[status]:,} {word}" for status, word in _COUNTED.items() if counts.get(status)))


async def _step_lines(tx: Tx, progress: list[StepProgress]) -> list[str]:
    """List a short flow's steps. For a long one, give counts, with what is active and what failed."""
    shown = progress if len(progress) <= _STEPS_SHOWN else _worth_showing(progress, _PARTS_SHOWN)
    lines = [] if shown is progress else [tally(Counter(step.status for step in progress))]
    leaves = [each for step in shown for _, each in steps.flattened(step.parts) if not (each.parts or each.counts)]
    parts = _worth_showing(leaves, _PARTS_SHOWN)
    for step in shown:
        lines.append(await _step_line(tx, step, step.id))
        for part in parts:
            if part.path.startswith((f"{step.path}/", f"{step.path}[")):
                lines.append("↳ " + await _step_line(tx, part, part.path.removeprefix(step.path).lstrip("/")))
    return lines


def _worth_showing(among: list[StepProgress], limit: int) -> list[StepProgress]:
    """Pick, in their order, the steps that failed or are active. Neither kind crowds the other out."""
    failed = [step for step in among if step.status in (RunStatus.FAILED, RunStatus.BLOCKED)]
    active = sorted((step for step in among if step.is_active), key=lambda step: "approvalId" not in step.wait)
    failed = failed[-max(limit // 2, limit - len(active)) :]
    picked = {step.path for step in failed + active[: limit - len(failed)]}
    return [step for step in among if step.path in picked]


async def _step_line(tx: Tx, step: StepProgress, name: str) -> str:
    note = step_note(step, tx.now)
    if step.status == RunStatus.RUNNING and step.task_id:
        task = await tasks.get(tx, step.task_id)
        note = joined(await cards.outlook(tx, task), phrases.latest_word(task))
    elif "parallel" in step.kinds and step.started_at:
        note = joined(tally(Counter(part.status for part in step.parts)), note)
    return f"{step_icon(step)} {one_line(name, 64)}" + (f": {one_line(note, _NOTE_WIDTH)}" if note else "")
