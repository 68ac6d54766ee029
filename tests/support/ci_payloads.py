"""Deliveries as GitHub and GitLab send them."""

import hmac
import json

VARIABLE = "the-value-of-a-variable"


def github_run(number, state, *, attempt=1, branch="main", head="acme/shop", workflow="Tests"):
    """`state` is a status, or the conclusion of a completed run."""
    is_active = state in ("queued", "in_progress", "waiting")
    run = {
        "id": number,
        "run_attempt": attempt,
        "name": workflow,
        "workflow_id": len(workflow),
        "status": state if is_active else "completed",
        "conclusion": None if is_active else state,
        "display_title": "Mend the basket",
        "head_branch": branch,
        "head_sha": "5779607b49aab1200488439f02372c57b4f75444",
        "head_repository": {"full_name": head},
        "html_url": f"https://github.example/acme/shop/actions/runs/{number}",
        "run_started_at": "2026-03-01T10:00:00Z",
        "updated_at": "2026-03-01T10:02:00Z",
    }
    return json.dumps({"workflow_run": run, "repository": {"full_name": "acme/shop"}}).encode()


def github_headers(secret, body, event="workflow_run"):
    return {
        "X-GitHub-Event": event,
        "X-Hub-Signature-256": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}",
    }


def gitlab_pipeline(number, status, *, job=1, minute=0, source_project=None, source="push", padding=0):
    pipeline = {
        "id": number,
        "name": None,
        "ref": "main",
        "sha": "031aa33c35850bee69907ede354d80db1d0b71a0",
        "source": source,
        "status": status,
        "duration": 63,
        "finished_at": f"2026-03-01 10:{minute:02}:00 UTC" if status in ("success", "failed") else None,
        "variables": [{"key": "DEPLOY", "value": VARIABLE + "x" * padding}],
    }
    payload = {
        "object_kind": "pipeline",
        "object_attributes": pipeline,
        "merge_request": source_project and {"source_branch": "main", "source_project_id": source_project},
        "project": {"id": 7, "path_with_namespace": "acme/shop", "web_url": "https://gitlab.example/acme/shop"},
        "builds": [{"id": job, "name": "rspec", "status": status, "failure_reason": None}],
    }
    return json.dumps(payload).encode()


def gitlab_headers(secret, event="Pipeline Hook"):
    return {"X-Gitlab-Event": event, "X-Gitlab-Token": secret}
