"""A row for each step's run, in place of the JSON state of a step file's flow."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import flag, index, number, text

revision = "0010"
down_revision = "0009"

_AT_ONCE = 100
_RUN_STATUS = {"queued": "pending", "lost": "cancelled"}


def upgrade() -> None:
    steps = create_steps()
    database, after = op.get_bind(), -1
    page = sa.text(f"SELECT * FROM flow_runs WHERE plan_json IS NOT NULL AND seq > :seq ORDER BY seq LIMIT {_AT_ONCE}")
    while flows := database.execute(page, {"seq": after}).all():
        after = flows[-1].seq
        for flow in flows:
            with suppress(ValueError):  # Damaged JSON stays as it is, and the audit says so.
                plan = json.loads(flow.plan_json)
                plan["steps"] = list(map(with_references, plan["steps"]))
                rewrite = sa.text("UPDATE flow_runs SET plan_json = :plan WHERE seq = :seq")
                database.execute(rewrite, {"plan": json.dumps(plan), "seq": flow.seq})
                op.bulk_insert(steps, list(runs_of(flow, plan, json.loads(flow.state_json or "{}"))))
                database.execute(sa.text("UPDATE flow_runs SET state_json = NULL WHERE seq = :seq"), {"seq": flow.seq})


def create_steps() -> sa.Table:
    steps = op.create_table(
        "flow_steps",
        text("flow_id", sa.ForeignKey("flow_runs.flow_id", ondelete="CASCADE"), required=True, primary_key=True),
        text("path", required=True, primary_key=True),
        *(text(name, required=True) for name in ("status", "details")),
        *(number(name, required=True) for name in ("position", "attempt")),
        *map(text, ("parent", "task_id", "approval_id", "cause", "error", "halted")),
        *map(number, ("started_at", "ended_at", "deadline_at", "not_before")),
        *map(flag, ("caught", "cleans_up", "unapproved")),
        text("value"),
    )
    index("flow_steps", "by_parent", "flow_id", "parent", "status", "position")
    index("flow_steps", "active", "flow_id", "parent", where="status IN ('running', 'waiting')")
    index("flow_steps", "failed", "flow_id", where="error IS NOT NULL")
    return steps


def with_references(step: dict[str, Any]) -> dict[str, Any]:
    if source := step.pop("input_step"):
        step["stdin"] = [[f"${source}.stdout", source, ["stdout"]]]
    if step["gate"]:
        step["gate"]["prompt"] = [step["gate"]["prompt"]]
    return step


def runs_of(flow: Any, plan: dict[str, Any], state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    status = _RUN_STATUS.get(flow.status, flow.status)
    error = {"failed": flow.error, "blocked": flow.blocked_summary}.get(status)
    common = {"flow_id": flow.flow_id, "attempt": 1, "task_id": None, "approval_id": None, "error": None}
    yield common | {
        "path": "",
        "parent": None,
        "position": 0,
        "status": "running" if status == "waiting" else status,
        "started_at": flow.created_at,
        "ended_at": flow.ended_at,
        "deadline_at": state.get("deadlineAt"),
        "details": json.dumps({"node": state.get("node", "")}),
    }
    for position, step in enumerate(plan["steps"]):
        record, is_current = state.get("steps", {}).get(step["id"]), step["id"] == flow.current_step
        if record is None:
            continue
        own = "skipped" if record.get("skipped") else "succeeded" if record.get("done") else None
        started_at, ended_at = times_of(record)
        yield common | {
            "path": step["id"],
            "parent": "",
            "position": position,
            "status": own or (status if is_current else "pending"),
            "task_id": record.get("taskId"),
            "approval_id": record.get("approvalId"),
            "error": error.removeprefix(f"Step {step['id']}: ") if error and is_current else None,
            "started_at": started_at or (flow.updated_at if is_current else None),
            "ended_at": ended_at if own else flow.ended_at,
            "deadline_at": None if own else record.get("until"),
            "details": json.dumps({"verdict": record["verdict"]} if "verdict" in record else {}),
        }


def times_of(record: dict[str, Any]) -> tuple[int | None, int | None]:
    """A step lasted from its task or its question to the end of the later one."""
    spans = op.get_bind().execute(
        sa.text(
            """SELECT created_at, ended_at FROM task_runs WHERE task_id = :task
               UNION ALL SELECT created_at, decided_at FROM approvals WHERE approval_id = :approval ORDER BY 1"""
        ),
        {"task": record.get("taskId", ""), "approval": record.get("approvalId", "")},
    )
    found = spans.all()
    return (found[0][0], found[-1][1]) if found else (None, None)
