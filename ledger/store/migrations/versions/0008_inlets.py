"""Add ping keys, CI webhooks, and what is remembered of the runs that webhooks report."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import counter, flag, index, number, text

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table("ping_keys", text("digest", required=True, primary_key=True), *_whose())
    op.create_table(
        "webhooks",
        text("name", required=True, primary_key=True),
        text("format", required=True),
        text("digest", required=True),
        *_whose(),
    )
    op.create_table(
        "ci_runs",
        text("run_key", required=True, primary_key=True),
        text("task_id", sa.ForeignKey("task_runs.task_id", ondelete="CASCADE"), required=True),
        counter("revision"),
        number("finished_at"),
        text("status", required=True),
    )
    index("ci_runs", "of_task", "task_id")
    op.create_table(
        "ci_branches",
        text("branch_key", required=True, primary_key=True),
        *(counter(name) for name in ("run_number", "revision", "finished_at", "failures", "updated_at")),
    )
    index("ci_branches", "oldest", "updated_at")


def _whose() -> list[sa.Column[Any]]:
    origin = (text(f"origin_{part}") for part in ("channel", "to", "account_id", "thread_id"))
    return [text("requested_by", required=True), *origin, number("created_at", required=True), flag("unconfirmed")]
