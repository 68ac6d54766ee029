"""Stable ids for people, and what truthful notices need. It only adds, since a running job may still use 0001."""

import json
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import counter, flag, index, number, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    identify_people()
    keep_questions()
    refine_watches()
    mark_agents_work()
    guard_repeats()


def identify_people() -> None:
    """Give people ids, and store the chats around an origin."""
    create_people()
    for table in ("task_runs", "flow_runs"):
        op.add_column(table, text("also_in"))


def create_people() -> None:
    """Rows hold people's names so far. Each name becomes its holder's id, so no row has to change."""
    people = op.create_table(
        "people",
        text("person_id", required=True, primary_key=True),
        *(text(name, required=True) for name in ("name", "chats")),
        flag("removed"),
    )
    database, direct = op.get_bind(), "agent:main:direct:"
    named = [
        *(f"SELECT requested_by FROM {table}" for table in ("task_runs", "flow_runs", "cron_jobs", "watches")),
        "SELECT requested_by FROM agent_turns",
        *(f"SELECT requester FROM {table}" for table in ("notices", "approvals")),
        *(f"SELECT person FROM {table}" for table in ("reporter_tokens", "known_ids")),
        *(
            f"SELECT substr({key}, {len(direct) + 1}) FROM {table} WHERE {key} LIKE :direct"
            for table, key in (("task_runs", "board_key"), ("notices", "session_key"), ("sessions", "session_key"))
        ),
    ]
    names = database.scalars(sa.text(" UNION ".join(named)), {"direct": f"{direct}%"})
    # Neither a guest, who goes by a platform's id, nor the stand-in for a missing owner is a person.
    chats: dict[str, list[str]] = {name: [] for name in names if ":" not in name and name != "(owner)"}
    for chat, name in database.execute(sa.text("SELECT chat, person FROM known_ids ORDER BY chat")):
        chats[name].append(chat)
    op.bulk_insert(people, [{"person_id": name, "name": name, "chats": json.dumps(own)} for name, own in chats.items()])


def keep_questions() -> None:
    """Keep each approval's question, when it was shown, and whether it was answered for someone else."""
    for column in (text("question"), flag("on_behalf"), number("timeout_ms"), number("shown_at")):
        op.add_column("approvals", column)
    op.execute(
        """UPDATE approvals SET
               timeout_ms = deadline_at - created_at,
               question = (SELECT facts FROM notices WHERE approval_id = approvals.approval_id LIMIT 1),
               shown_at = (SELECT min(created_at) FROM notices
                           WHERE approval_id = approvals.approval_id AND state = 'delivered')"""
    )


def refine_watches() -> None:
    """Count failures by host, and note stuck runs, imported ids and clock jumps."""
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


def mark_agents_work() -> None:
    """Note which tasks and flows an agent started."""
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


def guard_repeats() -> None:
    """Mark the tokens that a backup brought back, and each writer's last change to a flow."""
    op.add_column("reporter_tokens", flag("unconfirmed"))
    op.create_table(
        "flow_writers",
        text("flow_id", sa.ForeignKey("flow_runs.flow_id", ondelete="CASCADE"), required=True),
        text("writer_id", required=True),
        number("patched_revision", required=True),
        sa.PrimaryKeyConstraint("flow_id", "writer_id"),
    )
