"""The search index, and indexes for the lists that few tasks match and for the names of cron jobs."""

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
    index_cron_jobs()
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


def index_cron_jobs() -> None:
    op.add_column("cron_jobs", text("name_key"))
    keying = sa.text("UPDATE cron_jobs SET name_key = :key WHERE job_id = :id")
    for job_id, name in op.get_bind().execute(sa.text("SELECT job_id, name FROM cron_jobs")).all():
        op.get_bind().execute(keying, {"key": name.casefold(), "id": job_id})
    index("cron_jobs", "by_name", "name_key")
    index("cron_jobs", "by_requester", "requested_by")
