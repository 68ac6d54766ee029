"""Keep the history of who did what and the names of guests, and index what a change of people looks for."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import index, number, text

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "history",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        number("at", required=True),
        *(text(name, required=True) for name in ("action", "source", "title", "arguments")),
        *map(text, ("person_id", "person_name", "job", "job_key", "ref", "detail")),
    )
    index("history", "by_time", "at", "id")
    index("history", "unscheduled", "at", "id", where="source <> 'schedule'")
    index("history", "by_person", "person_id", "at", "id")
    index("history", "by_job", "job_key", "at", "id")
    op.create_table(
        "guests",
        text("guest_id", required=True, primary_key=True),
        text("name", required=True),
        number("named_at", required=True),
    )
    index("guests", "by_time", "named_at")
    op.add_column("ui_sign_ins", text("person_id"))
    for table in ("task_runs", "flow_runs"):
        index(table, "by_origin", "origin_to", where="origin_to IS NOT NULL")
    index("task_delivery_state", "by_address", "card_address")
    for table, column in (("audiences", "session_key"), ("flow_runs", "requester_session_key")):
        op.drop_index(f"{table}_unclaimed_{column}")
        index(table, f"by_{column}", column)
