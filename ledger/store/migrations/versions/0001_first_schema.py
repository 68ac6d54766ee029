"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# Byte order, so that a range on an id finds its prefix on both stores.
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
ACTIVE = "status IN ('queued', 'running')"


def serial(name: str = "id") -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True)


def text(name: str, *constraints: Any, required: bool = False, **options: Any) -> sa.Column[str]:
    return sa.Column(name, KEY, *constraints, nullable=not required, **options)


def number(name: str, *constraints: Any, required: bool = False) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), *constraints, nullable=not required)


def counter(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), nullable=False, server_default="0")


def flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def choice(name: str, values: str) -> sa.Column[str]:
    listed = ", ".join(f"'{value}'" for value in values.split())
    return text(name, sa.CheckConstraint(f"{name} IN ({listed})", name=f"known_{name}"), required=True)


def goes_with(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def index(table: str, name: str, *columns: str, where: str | None = None, unique: bool = False) -> None:
    only = sa.text(where) if where else None
    op.create_index(f"{table}_{name}", table, list(columns), unique=unique, sqlite_where=only, postgresql_where=only)


def subject_columns() -> list[sa.Column[str]]:
    """For a row about either a task or a flow. `ref` is whichever id it has."""
    return [
        text("ref", required=True, primary_key=True),
        text("task_id", goes_with("task_runs.task_id")),
        text("flow_id", goes_with("flow_runs.flow_id")),
    ]


def index_subjects(table: str) -> None:
    for column in ("task_id", "flow_id"):
        index(table, f"by_{column}", column, where=f"{column} IS NOT NULL")


def origin_columns() -> list[sa.Column[str]]:
    return [text(name) for name in ("origin_channel", "origin_to", "origin_account_id", "origin_thread_id")]


def upgrade() -> None:
    create_tasks()
    create_flows()
    create_task_parts()
    create_schedules()
    create_outbox()
    create_sessions()
    create_agents()


def create_tasks() -> None:
    op.create_table(
        "task_runs",
        serial("seq"),
        text("task_id", required=True, unique=True),
        choice("runtime", "acp subagent cron cli"),
        choice("status", "queued running succeeded failed timed_out cancelled lost"),
        choice("delivery_status", "pending session_queued delivered failed parent_missing not_applicable"),
        choice("notify_policy", "done_only state_changes silent"),
        *(text(name, required=True) for name in ("task", "agent_id", "requested_by", "created_by")),
        *(text(name, required=True) for name in ("requester_session_key", "owner_key", "board_key")),
        *map(text, ("source_id", "run_id", "child_session_key", "parent_task_id", "parent_flow_id", "continued_as")),
        *map(text, ("retried_as", "watch_key", "tells")),
        *origin_columns(),
        *map(text, ("label", "progress_summary", "output_tail", "terminal_summary", "error")),
        *map(text, ("idempotency_key", "last_report", "lease_holder", "lease_node")),
        number("created_at", required=True),
        *map(number, ("started_at", "ended_at", "last_event_at", "progress_at", "cleanup_after")),
        *map(number, ("percent", "pid", "lease_ms", "lease_expires_at", "timeout_ms", "deadline_at")),
        flag("asked_in_chat"),
        flag("timeout_declared"),
        flag("is_command"),
        flag("launched"),
        flag("imported"),
    )
    index("task_runs", "newest", "created_at", "seq")
    index("task_runs", "active", "created_at", where=ACTIVE)
    index("task_runs", "board_active", "board_key", where=ACTIVE)
    index("task_runs", "board_ended", "board_key", "ended_at")
    index("task_runs", "by_requester_session", "requester_session_key", "created_at")
    index("task_runs", "cleanup", "cleanup_after")
    index("task_runs", "last_ended", "ended_at", "seq", where="ended_at IS NOT NULL")
    index("task_runs", "idempotency", "created_by", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True)
    for column in ("run_id", "child_session_key", "parent_task_id", "parent_flow_id"):
        index("task_runs", f"by_{column}", column, where=f"{column} IS NOT NULL")


def create_flows() -> None:
    op.create_table(
        "flow_runs",
        serial("seq"),
        text("flow_id", required=True, unique=True),
        choice("sync_mode", "managed task_mirrored"),
        choice("status", "queued running waiting blocked succeeded failed cancelled lost"),
        choice("notify_policy", "done_only state_changes silent"),
        *(text(name, required=True) for name in ("goal", "requested_by", "created_by")),
        *(text(name, required=True) for name in ("requester_session_key", "owner_key", "board_key")),
        *origin_columns(),
        *map(text, ("controller_id", "current_step", "blocked_task_id", "blocked_summary", "summary", "error")),
        *map(
            text, ("state_json", "wait_json", "plan_json", "signals_json", "idempotency_key", "source_task_id", "pool")
        ),
        *(number(name, required=True) for name in ("revision", "created_at", "updated_at")),
        *map(number, ("wake_at", "cancel_requested_at", "ended_at")),
        flag("asked_in_chat"),
        flag("imported"),
    )
    index("flow_runs", "newest", "created_at", "seq")
    index("flow_runs", "by_board", "board_key", "created_at")
    index("flow_runs", "live", "board_key", where="status IN ('queued', 'running', 'waiting', 'blocked')")
    index("flow_runs", "idempotency", "created_by", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True)
    for column in ("wake_at", "source_task_id", "ended_at"):
        index("flow_runs", f"by_{column}", column, where=f"{column} IS NOT NULL")
    op.create_table(
        "approvals",
        text("approval_id", required=True, primary_key=True),
        text("task_id", goes_with("task_runs.task_id")),
        text("flow_id", goes_with("flow_runs.flow_id")),
        *(text(name, required=True) for name in ("title", "requester", "options")),
        *map(text, ("approvers", "decision", "decided_by")),
        *(number(name, required=True) for name in ("created_at", "deadline_at")),
        *map(number, ("decided_at", "turn_id")),
        flag("self_approve"),
    )
    index_subjects("approvals")
    index("approvals", "by_turn", "turn_id", where="turn_id IS NOT NULL")


def create_schedules() -> None:
    op.create_table(
        "cron_jobs",
        text("job_id", required=True, primary_key=True),
        text("name", required=True, unique=True),
        *(text(name, required=True) for name in ("schedule", "payload", "session_target", "requested_by")),
        *origin_columns(),
        text("failure_to"),
        *(number(name, required=True) for name in ("grace_ms", "created_at")),
        number("next_run_at"),
        flag("announce"),
        flag("enabled"),
    )
    index("cron_jobs", "due", "next_run_at", where="next_run_at IS NOT NULL")
    op.create_table(
        "cron_runs",
        serial(),
        text("job_id", goes_with("cron_jobs.job_id"), required=True),
        choice("status", "running succeeded failed timed_out cancelled lost skipped missed"),
        *map(text, ("task_id", "summary", "error")),
        number("slot_at"),
        number("created_at", required=True),
        number("ended_at"),
        sa.UniqueConstraint("job_id", "slot_at"),
    )
    index("cron_runs", "newest", "job_id", "id")
    index("cron_runs", "by_task", "task_id", where="task_id IS NOT NULL")
    op.create_table(
        "watches",
        text("watch_key", required=True, primary_key=True),
        *(text(name, required=True) for name in ("title", "requested_by", "requester_session_key")),
        *origin_columns(),
        counter("failures"),
        *map(number, ("expect_ms", "last_run_at", "due_at")),
        flag("overdue"),
    )
    index("watches", "due", "due_at", where="due_at IS NOT NULL")


def create_task_parts() -> None:
    op.create_table(
        "task_events",
        serial(),
        text("task_id", goes_with("task_runs.task_id"), required=True),
        number("at", required=True),
        text("kind", required=True),
        text("detail"),
        counter("repeats"),
    )
    index("task_events", "by_task", "task_id", "id")
    op.create_table(
        "task_launches",
        text("task_id", goes_with("task_runs.task_id"), required=True, primary_key=True),
        choice("state", "waiting claimed over"),
        *(text(name, required=True) for name in ("spec", "pool")),
        text("setback"),
        text("node"),
        flag("pinned"),
        counter("offered_at"),
        *(number(name, required=True) for name in ("pool_size", "position", "not_before")),
        counter("attempt"),
        flag("stepped_aside"),
    )
    index("task_launches", "open", "pool", "position", where="state <> 'over'")
    op.create_table(
        "task_delivery_state",
        *subject_columns(),
        text("card_address", required=True),
        text("card_message_id"),
        number("card_due_at"),
        counter("card_shown_at"),
        counter("card_version"),
        flag("card_abandoned"),
    )
    index("task_delivery_state", "due", "card_address", "card_due_at", where="card_due_at IS NOT NULL")
    op.create_table(
        "audiences",
        *subject_columns(),
        text("session_key", required=True, primary_key=True),
    )
    for table in ("task_delivery_state", "audiences"):
        index_subjects(table)
    op.create_table(
        "task_files",
        serial(),
        text("task_id", goes_with("task_runs.task_id"), required=True),
        text("name", required=True),
        number("size", required=True),
        sa.UniqueConstraint("task_id", "name"),
    )
    op.create_table(
        "task_file_chunks",
        number("file_id", goes_with("task_files.id"), required=True),
        number("position", required=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("file_id", "position"),
    )


def create_outbox() -> None:
    op.create_table(
        "notices",
        serial(),
        text("kind", required=True),
        choice("state", "addressed composed queued delivered"),
        text("task_id", goes_with("task_runs.task_id")),
        text("flow_id", goes_with("flow_runs.flow_id")),
        text("approval_id"),
        *(text(name, required=True) for name in ("session_key", "requester", "facts")),
        *map(text, ("path", "address", "meant_for", "tried", "reply")),
        number("created_at", required=True),
        *map(number, ("addressed_at", "queued_at", "turn_id", "relay_until")),
        flag("unsettled"),
        flag("wakes"),
        flag("stranded"),
        sqlite_autoincrement=True,
    )
    index_subjects("notices")
    index("notices", "by_approval", "approval_id", where="approval_id IS NOT NULL")
    index("notices", "by_session", "session_key", "id")
    index("notices", "by_turn", "turn_id", where="turn_id IS NOT NULL")
    index("notices", "addressed", "address", "id", where="state = 'addressed'")
    index("notices", "queued", "session_key", "id", where="state = 'queued'")
    index("notices", "owed", "id", where="state <> 'delivered'")
    op.create_table(
        "messages",
        serial(),
        choice("kind", "text file card"),
        choice("state", "pending sending sent dropped"),
        *(text(name, required=True) for name in ("key", "address", "contents")),
        text("card_ref"),
        text("platform_id"),
        text("node"),
        *(number(name, required=True) for name in ("created_at", "waiting_since")),
        number("doubted_since"),
        counter("not_before"),
        counter("attempts"),
        flag("unsettled"),
        sqlite_autoincrement=True,
    )
    index("messages", "unsent", "address", "id", where="state IN ('pending', 'sending')")
    index("messages", "by_platform_id", "platform_id")
    index("messages", "oldest", "created_at")
    op.create_table(
        "message_notices",
        number("message_id", goes_with("messages.id"), required=True),
        number("notice_id", goes_with("notices.id"), required=True),
        sa.PrimaryKeyConstraint("message_id", "notice_id"),
    )
    index("message_notices", "by_notice", "notice_id")


def create_sessions() -> None:
    op.create_table(
        "sessions",
        text("session_key", required=True, primary_key=True),
        *map(text, ("last_channel", "last_to", "last_account_id", "last_thread_id")),
        number("updated_at", required=True),
    )
    op.create_table("known_ids", text("chat", required=True, primary_key=True), text("person", required=True))
    op.create_table("chat_moves", text("old_to", required=True, primary_key=True), text("new_to", required=True))
    op.create_table("inbound_ids", text("id", required=True, primary_key=True), number("seen_at", required=True))
    index("inbound_ids", "oldest", "seen_at")
    op.create_table(
        "reporter_tokens",
        text("name", required=True, primary_key=True),
        text("digest", required=True, unique=True),
        *(text(name, required=True) for name in ("person", "addresses")),
        number("created_at", required=True),
    )
    op.create_table(
        "ui_sign_ins",
        text("digest", required=True, primary_key=True),
        choice("kind", "link session"),
        number("expires_at", required=True),
    )
    op.create_table(
        "services",
        text("node", required=True, primary_key=True),
        *(text(name, required=True) for name in ("host", "accounts", "settings_digest")),
        *(number(name, required=True) for name in ("pid", "seen_at")),
        flag("stopped"),
    )


def create_agents() -> None:
    op.create_table(
        "agent_sessions",
        text("session_key", required=True, primary_key=True),
        text("agent", required=True),
        choice("kind", "chat named child cron_run"),
        *map(text, ("acp_session_id", "bound_to", "process_mark", "tombstone", "node")),
        *map(counter, ("depth", "told_up_to", "unheard_beats")),
        number("updated_at", required=True),
        number("closed_at"),
    )
    for column in ("bound_to", "process_mark"):
        index("agent_sessions", f"by_{column}", column, where=f"{column} IS NOT NULL")
    op.create_table(
        "agent_turns",
        serial(),
        choice("kind", "chat heartbeat task"),
        choice("state", "waiting running done"),
        *(
            text(name, required=True)
            for name in ("session_key", "requester_session_key", "requested_by", "also_in", "prompt")
        ),
        *origin_columns(),
        text("task_id"),
        number("created_at", required=True),
        sqlite_autoincrement=True,
    )
    index("agent_turns", "open", "session_key", "id", where="state <> 'done'")
    index("agent_turns", "oldest", "created_at")
