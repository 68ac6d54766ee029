"""Schema changes for restore."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import flag, number, text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("reporter_tokens", flag("unconfirmed"))
    op.create_table(
        "flow_writers",
        text("flow_id", sa.ForeignKey("flow_runs.flow_id", ondelete="CASCADE"), required=True),
        text("writer_id", required=True),
        number("patched_revision", required=True),
        sa.PrimaryKeyConstraint("flow_id", "writer_id"),
    )
