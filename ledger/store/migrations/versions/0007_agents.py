"""Note which tasks and flows an agent started."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import index, text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "agent_started",
        text("ref", required=True, primary_key=True),
        text("task_id", sa.ForeignKey("task_runs.task_id", ondelete="CASCADE")),
        text("flow_id", sa.ForeignKey("flow_runs.flow_id", ondelete="CASCADE")),
    )
    for column in ("task_id", "flow_id"):
        index("agent_started", f"by_{column}", column, where=f"{column} IS NOT NULL")
    # Their prompts may quote output that a model is no longer given. Their events are posted plainly instead.
    op.execute("UPDATE agent_turns SET state = 'done', prompt = '' WHERE kind = 'heartbeat' AND state = 'waiting'")
