"""Store how a task's percentage was read, and when it is expected to end."""

from alembic import op

from ledger.store.migrations import columns

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("task_runs", columns.flag("percent_from_output"))
    op.add_column("task_runs", columns.number("expected_end_at"))
