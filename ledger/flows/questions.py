"""Put a step's question to people: for an approval, or for values."""

import json
from typing import Any

from ledger import approvals
from ledger.approvals import Approval
from ledger.delivery.notices import NoticePayload
from ledger.directory import People
from ledger.errors import Invalid
from ledger.flows import inputs, launching
from ledger.flows.plan import Gate, Plan, Step
from ledger.flows.records import Flow
from ledger.flows.references import as_text, parsed
from ledger.flows.results import Results
from ledger.flows.runs import Run
from ledger.questions.answers import Expected
from ledger.tasks import files
from ledger.transaction import Tx
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip

_WIDTH = 64 * 1024


def why_unanswerable(path: str, gate: Gate, people: People, requester: str) -> str | None:
    if gate.approvers.are_enough(people, requester):
        return None
    if (able := len(gate.approvers.among(people, requester))) == 0:
        return f"Nobody could approve the step {path}: it leaves out the requester, and names nobody else."
    needed = f"The step {path} needs {gate.approvers.count} approvals"
    return f"{needed}, and only {able} of the listed people could give one. Name more in its `approvers`."


async def ask(tx: Tx, flow: Flow, plan: Plan, results: Results, run: Run, flow_ends_at: int | None) -> Approval:
    step = plan.step_at(run.path)
    gate = step.gate
    assert gate is not None
    scrub = tx.scrub.including(plan.all_secrets)
    prompt = await results.text(gate.prompt, run.path, masked=True)
    shown, whole_size = await _subject(tx, results, run, step)
    own_prompt, own_preview = ("", "") if whole_size or step.asks_for_values else _asked_by_output(shown)
    if preview := own_preview or await results.text(gate.preview, run.path, masked=True):
        shown, whole_size = preview, None
    question = NoticePayload(
        launching.title_of(flow, run.path),
        text=clip(scrub("\n".join(filter(None, (prompt, own_prompt)))), _WIDTH),
        output=_preview(scrub, shown, whole_size),
    )
    time_limit = gate.timeout or tx.timing.approval_timeout
    time_limit = time_limit if flow_ends_at is None else max(0, min(time_limit, flow_ends_at - tx.now))
    expects = inputs.expected(gate.schema, gate.defaults) if step.asks_for_values else Expected()
    return await approvals.ask(tx, flow, question, gate.approvers, time_limit, expects)


async def _subject(tx: Tx, results: Results, run: Run, step: Step) -> tuple[str, int | None]:
    """Return what the question is about, and its whole size if that is only its start."""
    if task_id := run.task_id or await results.piped_task(step.stdin, run.path):
        file = await files.piped(tx, task_id)
        printed = (await files.chunk(tx, file, 0))[: 4 * _WIDTH] if file else b""
        return printed.decode(errors="replace"), file.size if file and len(printed) < file.size else None
    if step.stdin is not None:
        return await results.text(step.stdin, run.path, masked=True), None
    try:
        subject = await results.subject(run) if step.asks_for_values else (await results.output_now(run)).get("stdout")
    except Invalid as error:
        return str(error), None  # Too much to show is no reason not to ask.
    return as_text(subject), None


def _asked_by_output(printed: str) -> tuple[str, str]:
    """Return the question and the preview that a step's own JSON supplies. It has no say in who may answer."""
    value = parsed(printed)
    request = value.get("requiresApproval", value) if isinstance(value, dict) else None
    if not (isinstance(request, dict) and isinstance(request.get("prompt"), str)):
        return "", ""
    return as_text(request["prompt"]), as_text(request.get("preview")) or listed(request.get("items"))


def listed(items: Any) -> str:
    return "\n".join(map(as_text, items)) if isinstance(items, list) else json.dumps(items) if items else ""


def _preview(scrub: Scrubber, text: str, whole_size: int | None) -> str:
    # Half a secret at the cut could not be recognised.
    preview = (scrub.unfinished if whole_size else scrub)(text).strip("\n")
    if whole_size or len(preview) > _WIDTH:
        return f"(Only the start of its {whole_size or len(text.encode()):,} bytes is shown.)\n{clip(preview, _WIDTH)}"
    return preview
