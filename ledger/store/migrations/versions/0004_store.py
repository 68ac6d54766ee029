"""The search index, and indexes for the lists that few tasks match."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import index, number, text

revision = "0004"
down_revision = "0003"

_ENDED = "NOT status IN ('queued', 'running')"


def upgrade() -> None:
    # Spelled as no other query is, since SQLite has no statistics and would scan these for any ended tasks.
    is_over = "status <> 'queued' AND status <> 'running'"
    for time in ("created_at", "ended_at"):
        op.drop_index(f"task_runs_unsuccessful_by_{time}", "task_runs")
        index("task_runs", f"kind_by_{time}", "status", "runtime", time, "seq", where=is_over)
    untold = f"delivery_status <> 'delivered' AND delivery_status <> 'not_applicable' AND {_ENDED}"
    index("task_runs", "untold", "ended_at", "seq", where=untold)
    op.create_table(
        "search_blocks",
        sa.Column("block", sa.BigInteger(), primary_key=True, autoincrement=False),
        text("next_task_id", sa.ForeignKey("task_runs.task_id", ondelete="CASCADE"), required=True),
        number("earliest", required=True),
        number("latest", required=True),
        sa.Column("active", sa.LargeBinary(), nullable=False),
    )
    index("search_blocks", "by_next_task", "next_task_id")
    op.create_table(
        "search_postings",
        number("block", sa.ForeignKey("search_blocks.block", ondelete="CASCADE"), required=True),
        number("bucket", required=True),
        sa.Column("offsets", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("block", "bucket"),
        sqlite_with_rowid=False,
    )
