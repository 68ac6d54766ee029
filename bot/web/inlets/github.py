"""Read GitHub's `workflow_run` event."""

from urllib.parse import unquote_to_bytes

from pydantic import BaseModel

from bot.presentation.phrases import joined
from bot.web.inlets.payloads import Id, Instant, Link, Text
from ledger.inlets.ci_runs import RunEvent
from ledger.tasks.records import Status

# Any other conclusion says nothing of whether the branch works.
_CONCLUSIONS = {
    "success": (Status.SUCCEEDED, ""),
    "failure": (Status.FAILED, ""),
    "startup_failure": (Status.FAILED, "The workflow could not start."),
    "timed_out": (Status.TIMED_OUT, ""),
    "cancelled": (Status.CANCELLED, "Cancelled on GitHub."),
    "action_required": (Status.CANCELLED, "It does not run until someone approves it."),
}


class _Repository(BaseModel):
    full_name: Text = ""


class _Workflow(BaseModel):
    name: Text = ""


class _User(BaseModel):
    login: Text = ""


class _Run(BaseModel):
    id: Id
    status: str
    conclusion: Text = ""
    run_attempt: Id = 1
    workflow_id: Id | None = None
    name: Text = ""
    display_title: Text = ""
    head_branch: Text = ""
    head_sha: Text = ""
    head_repository: _Repository | None = None  # None for a fork that was deleted.
    html_url: Link = ""
    actor: _User | None = None
    run_started_at: Instant = 0
    updated_at: Instant = 0


class _Payload(BaseModel):
    workflow_run: _Run
    workflow: _Workflow | None = None
    repository: _Repository


def read(body: bytes) -> RunEvent:
    """Take either of the content types that GitHub offers: JSON, or a form that holds it."""
    if body.startswith(b"payload="):
        body = unquote_to_bytes(body.removeprefix(b"payload=").replace(b"+", b" "))
    payload = _Payload.model_validate_json(body)
    run, repository = payload.workflow_run, payload.repository.full_name
    workflow = run.name or (payload.workflow.name if payload.workflow else "") or "Workflow"
    head = run.head_repository.full_name if run.head_repository else "a deleted fork"
    branch = run.head_branch or run.head_sha[:7]
    has_ended = run.status == "completed"
    status, cause = Status.RUNNING if run.status == "in_progress" else Status.QUEUED, ""
    if has_ended:
        status, cause = _CONCLUSIONS.get(run.conclusion, (Status.CANCELLED, f"GitHub's conclusion: {run.conclusion}."))
    return RunEvent(
        run=f"{repository} {run.id} {run.run_attempt}",
        number=run.id,
        revision=run.run_attempt,
        series=(repository, str(run.workflow_id or workflow), head, run.head_branch),
        label=joined(f"{workflow} on {branch}{'' if head == repository else f' from {head}'}", repository),
        about=joined(
            run.display_title,
            run.head_sha[:7],
            run.actor.login if run.actor else "",
            f"attempt {run.run_attempt}" if run.run_attempt > 1 else "",
        ),
        url=run.html_url,
        status=status,
        cause=cause,
        waits_for="a review or a timer" if run.status == "waiting" else "",
        finished_at=run.updated_at,
        duration=max(0, run.updated_at - run.run_started_at) if has_ended and run.run_started_at else 0,
    )
