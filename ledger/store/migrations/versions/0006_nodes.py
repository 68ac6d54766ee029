"""Store where each node listens."""

from alembic import op

from ledger.store.migrations.columns import text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("services", text("url"))
