"""Mark the launches that do not count against a node's cap on commands."""

from alembic import op

from ledger.store.migrations.columns import flag

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("task_launches", flag("uncapped"))
    op.execute(
        """UPDATE task_launches SET uncapped = TRUE WHERE state <> 'over'
           AND NOT (SELECT is_command FROM task_runs WHERE task_runs.task_id = task_launches.task_id)"""
    )
