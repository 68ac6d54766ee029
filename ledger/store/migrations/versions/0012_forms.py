"""Keep half-filled forms, and index a board's failures and the earlier runs of the same work."""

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
    failed = "status IN ('failed', 'timed_out', 'lost')"
    columns.index("task_runs", "board_failed", "board_key", "ended_at", "seq", where=failed)
    succeeded = sa.text("status = 'succeeded'")
    op.create_index(
        "task_runs_same_work",
        "task_runs",
        [sa.text("substr(coalesce(source_id, label, task), 1, 100)"), "ended_at"],
        sqlite_where=succeeded,
        postgresql_where=succeeded,
    )
