"""Keep each approval's question, when it was shown, and whether it was answered for someone else."""

from alembic import op

from ledger.store.migrations.columns import flag, number, text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for column in (text("question"), flag("on_behalf"), number("timeout_ms"), number("shown_at")):
        op.add_column("approvals", column)
    op.execute(
        """UPDATE approvals SET
               timeout_ms = deadline_at - created_at,
               question = (SELECT facts FROM notices WHERE approval_id = approvals.approval_id LIMIT 1),
               shown_at = (SELECT min(created_at) FROM notices
                           WHERE approval_id = approvals.approval_id AND state = 'delivered')"""
    )
