"""Keep half-filled forms and the times of pruned tasks, and index a board's failures and the runs of the same work."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations import columns

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "forms",
        columns.text("form_id", required=True, primary_key=True),
        *(columns.text(name, required=True) for name in ("purpose", "target", "person", "values_json")),
        columns.text("outcome"),
        columns.number("updated_at", required=True),
    )
    columns.index("forms", "by_person", "person", "updated_at")
    columns.index("forms", "oldest", "updated_at")
    op.create_table(
        "past_durations",
        columns.text("work", required=True, primary_key=True),
        columns.text("runs_json", required=True),
        columns.number("ended_at", required=True),
    )
    columns.index("past_durations", "oldest", "ended_at")
    failed = "status IN ('failed', 'timed_out', 'lost')"
    columns.index("task_runs", "board_failed", "board_key", "ended_at", "seq", where=failed)
    unsuccessful = "status IN ('failed', 'cancelled', 'lost') AND sync_mode = 'managed' AND source_task_id IS NULL"
    columns.index("flow_runs", "board_unsuccessful", "board_key", "ended_at", where=unsuccessful)
    succeeded = sa.text("status = 'succeeded'")
    op.create_index(
        "task_runs_same_work",
        "task_runs",
        [sa.text("substr(coalesce(source_id, label, task), 1, 100)"), "ended_at"],
        sqlite_where=succeeded,
        postgresql_where=succeeded,
    )
