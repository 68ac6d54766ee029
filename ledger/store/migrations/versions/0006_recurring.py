"""Count failures by host, note stuck runs, imported ids and clock jumps, and let a watch outlive its token."""

from collections import defaultdict

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import counter, flag, index, number, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "watch_hosts",
        text("watch_key", sa.ForeignKey("watches.watch_key", ondelete="CASCADE"), required=True, primary_key=True),
        text("host", required=True, primary_key=True),
        flag("ephemeral"),
        *map(counter, ("runs", "failures")),
        number("last_run_at", required=True),
    )
    op.add_column("watches", text("stuck_task_id"))
    watched = "status IN ('queued', 'running') AND watch_key IS NOT NULL"
    index("task_runs", "watched", "watch_key", "created_at", where=watched)
    op.create_table("imported_ids", *(text(name, required=True, primary_key=True) for name in ("kind", "id")))
    for kind in ("task", "flow"):
        op.execute(f"INSERT INTO imported_ids SELECT '{kind}', {kind}_id FROM {kind}_runs WHERE imported")
    op.create_table("clock_gaps", number("began_at", required=True), number("ended_at", required=True))
    drop_tokens_from_watch_keys()


def drop_tokens_from_watch_keys() -> None:
    """`token:NAME:DIGEST PERSON LABEL` becomes `token PERSON LABEL`. Of twins, the one that ran last stays."""
    database = op.get_bind()
    twins = defaultdict(list)
    for watch in database.execute(
        sa.text("SELECT * FROM watches WHERE watch_key LIKE 'token:%' ORDER BY coalesce(last_run_at, 0)")
    ):
        twins[f"token {watch.watch_key.partition(' ')[2]}"].append(watch)
    for key, (*older, newest) in twins.items():
        for watch in older:
            database.execute(sa.text("DELETE FROM watches WHERE watch_key = :key"), {"key": watch.watch_key})
        expect, due_at = newest.expect_ms, newest.due_at
        if not expect and (expect := max((watch.expect_ms or 0 for watch in older), default=0) or None):
            due_at = (newest.last_run_at or 0) + expect + min(expect // 10, 60_000)
        database.execute(
            sa.text("UPDATE watches SET watch_key = :key, expect_ms = :expect, due_at = :due WHERE watch_key = :old"),
            {"key": key, "expect": expect, "due": due_at, "old": newest.watch_key},
        )
    # A task that has ended passes its key on, if it was lost and its reporter comes back.
    op.execute(
        """UPDATE task_runs SET watch_key = 'token' || substr(watch_key, length(created_by) + 1)
           WHERE watch_key LIKE 'token:%'"""
    )
