"""Kinds of answer and several approvers for questions, and the questions, messages and files that programs send."""

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import counter, flag, index, number, text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    widen_questions()
    create_uploads()
    for table in ("approvals", "notices"):
        op.add_column(table, text("created_by"))
        op.add_column(table, text("idempotency_key"))
        op.add_column(table, counter("stored_bytes"))
        index(table, "idempotency", "created_by", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True)
    for table in ("approvals", "notices", "uploads"):
        count_token_storage(table)


def widen_questions() -> None:
    op.add_column("approvals", text("kind", required=True, server_default="yes_no"))
    for name in ("form", "answer", "votes", "reason", "session_key"):
        op.add_column("approvals", text(name))
    for name in ("needed", "lease_ms", "lease_expires_at"):
        op.add_column("approvals", number(name))
    index("approvals", "standalone", "decided_at", where="task_id IS NULL AND flow_id IS NULL AND turn_id IS NULL")


def create_uploads() -> None:
    op.create_table(
        "uploads",
        text("upload_id", required=True, primary_key=True),
        *(text(name, required=True) for name in ("name", "created_by")),
        *(number(name, required=True) for name in ("size", "stored_bytes", "created_at")),
        number("notice_id", sa.ForeignKey("notices.id", ondelete="SET NULL")),
        flag("complete"),
    )
    index("uploads", "by_notice", "notice_id", "created_at")
    op.create_table(
        "upload_chunks",
        text("upload_id", sa.ForeignKey("uploads.upload_id", ondelete="CASCADE"), required=True),
        number("position", required=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("upload_id", "position"),
    )


def count_token_storage(table: str) -> None:
    """Count each row's `stored_bytes` against the quota of the token that made it."""
    added = """INSERT INTO token_storage VALUES (NEW.created_by, NEW.stored_bytes)
        ON CONFLICT (creator) DO UPDATE SET bytes = token_storage.bytes + excluded.bytes;"""
    removed = "UPDATE token_storage SET bytes = bytes - OLD.stored_bytes WHERE creator = OLD.created_by;"
    for event, row, body in (("INSERT", "NEW", added), ("DELETE", "OLD", removed)):
        name, action = f"token_storage_{table}_after_{event.lower()}", f"BEGIN {body} END"
        if op.get_bind().dialect.name == "postgresql":
            op.execute(
                f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN OLD; END $$"
            )
            action = f"EXECUTE FUNCTION {name}()"
        by_token = f"substr({row}.created_by, 1, 6) = 'token:'"
        op.execute(f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW WHEN ({by_token}) {action}")
