"""Read GitLab's pipeline event. Its variables are not among the fields, so they go no further than this."""

from typing import Annotated

from pydantic import BaseModel, Field

from bot.presentation.phrases import joined
from bot.web.inlets.payloads import Id, Instant, Link, Text
from ledger.errors import TooLarge
from ledger.inlets.ci_runs import RunEvent
from ledger.tasks.records import Status
from ledger.timing import SECOND

# Any other status comes before the start.
_STATUSES = {
    "running": (Status.RUNNING, ""),
    "canceling": (Status.RUNNING, ""),
    "success": (Status.SUCCEEDED, ""),
    "failed": (Status.FAILED, ""),
    "canceled": (Status.CANCELLED, "Cancelled on GitLab."),
    "skipped": (Status.CANCELLED, "GitLab skipped it."),
}
_WAITS = {"manual": "a manual job", "scheduled": "a delayed job"}
_JOBS_NAMED = 5
# Memory follows the number of values, which the size of a body says little about.
MAX_VALUES = 1_000_000
MAX_JOBS = 50_000


class _Pipeline(BaseModel):
    id: Id
    status: str
    name: Text = ""
    ref: Text = ""
    tag: bool | None = None
    sha: Text = ""
    source: Text = ""
    url: Link = ""
    duration: float | None = Field(None, ge=0, lt=2**31)
    finished_at: Instant = 0


class _Project(BaseModel):
    id: Id | None = None
    path_with_namespace: Text = ""
    web_url: Link = ""


class _MergeRequest(BaseModel):
    source_branch: Text = ""
    source_project_id: Id | None = None


class _Job(BaseModel):
    id: Id = 0
    name: Text = ""
    status: Text = ""
    allow_failure: bool | None = None
    failure_reason: Text = ""

    def __str__(self) -> str:
        is_usual = self.failure_reason in ("", "script_failure")
        return self.name if is_usual else f"{self.name} ({self.failure_reason.replace('_', ' ')})"


class _Commit(BaseModel):
    title: Text = ""


class _User(BaseModel):
    username: Text = ""


class _Payload(BaseModel):
    object_attributes: _Pipeline
    project: _Project
    merge_request: _MergeRequest | None = None
    commit: _Commit | None = None
    user: _User | None = None
    builds: Annotated[list[_Job], Field(max_length=MAX_JOBS, fail_fast=True)] | None = None


def read(body: bytes) -> RunEvent:
    if sum(map(body.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise TooLarge(f"A pipeline event is limited to {MAX_VALUES:,} values.")
    payload = _Payload.model_validate_json(body)
    pipeline, project, jobs = payload.object_attributes, payload.project, payload.builds or []
    request = payload.merge_request or _MergeRequest()
    branch = request.source_branch or pipeline.ref
    fork = str(request.source_project_id) if request.source_project_id not in (None, project.id) else ""
    is_child = pipeline.source == "parent_pipeline"
    name = pipeline.name or ("Child pipeline" if is_child else "Pipeline")
    status, cause = _STATUSES.get(pipeline.status, (Status.QUEUED, ""))
    # A nightly, a child and a push run different jobs, so one's success says nothing of another's failure.
    kind = pipeline.source if is_child or pipeline.source == "schedule" else "tag" if pipeline.tag else ""
    where = str(project.id or project.path_with_namespace)
    return RunEvent(
        run=f"{where} {pipeline.id}",
        number=pipeline.id,
        revision=max((job.id for job in jobs), default=0),  # A retry keeps the pipeline's id, and makes a new job.
        series=(where, kind, pipeline.name, fork, branch),
        label=joined(f"{name} on {branch}{f' from fork {fork}' if fork else ''}", project.path_with_namespace),
        about=joined(
            payload.commit.title if payload.commit else "",
            pipeline.sha[:8],
            payload.user.username if payload.user else "",
        ),
        url=pipeline.url or (f"{project.web_url}/-/pipelines/{pipeline.id}" if project.web_url else ""),
        status=status,
        cause=_failed_jobs(jobs) if status is Status.FAILED else cause,
        waits_for=_WAITS.get(pipeline.status, ""),
        finished_at=pipeline.finished_at,
        duration=0 if status.is_active else round((pipeline.duration or 0) * SECOND),
    )


def _failed_jobs(jobs: list[_Job]) -> str:
    failed = [str(job) for job in jobs if job.status == "failed" and not job.allow_failure]
    more = f" and {len(failed) - _JOBS_NAMED} more" if len(failed) > _JOBS_NAMED else ""
    return f"Failed: {', '.join(failed[:_JOBS_NAMED])}{more}." if failed else ""
