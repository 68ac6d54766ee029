"""Schema changes for files."""

from alembic import op

from ledger.store.migrations.columns import index, number, text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("task_files", text("digest"))
    op.add_column("task_files", number("hidden_at"))  # Set while it is being stored or removed.
    index("task_files", "hidden", "hidden_at", where="hidden_at IS NOT NULL")
