"""Schema changes for restore."""

from alembic import op

from ledger.store.migrations.columns import flag

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("reporter_tokens", flag("unconfirmed"))
