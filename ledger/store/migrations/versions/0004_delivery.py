"""Messages: whose file each is, when its wait was set, and when a settled question's copy is to be edited."""

from alembic import op

from ledger.store.migrations.columns import flag, index, number, text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("messages", text("sender", required=True, server_default=""))
    op.add_column("messages", number("deferred_at"))
    op.add_column("messages", number("edit_due_at"))
    op.add_column("messages", flag("overdue"))
    index("messages", "to_edit", "address", "edit_due_at", where="edit_due_at IS NOT NULL")
    index("task_delivery_state", "last_shown", "card_shown_at")
