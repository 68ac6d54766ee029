"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# Byte order, so that a range on an id finds its prefix on both stores.
KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
ACTIVE = "status IN ('queued', 'running')"
LIVE = "status IN ('queued', 'running', 'waiting', 'blocked')"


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
    # Not IN: for a list of more than two, SQLite builds a table each time that a statement runs.
    known = " OR ".join(f"{name} = '{value}'" for value in values.split())
    return text(name, sa.CheckConstraint(known, name=f"known_{name}"), required=True)


def goes_with(column: str) -> sa.ForeignKey:
    return sa.ForeignKey(column, ondelete="CASCADE")


def index(table: str, name: str, *columns: str | sa.TextClause, where: str | None = None, unique: bool = False) -> None:
    only = sa.text(where) if where else None
    op.create_index(f"{table}_{name}", table, list(columns), unique=unique, sqlite_where=only, postgresql_where=only)


def follow_tasks(name: str, columns: str, add: str, take_away: str) -> None:
    """Triggers that run `add` for each new version of a task's `columns`, and `take_away` for each old one."""
    for event, body in (("INSERT", add), (f"UPDATE OF {columns}", take_away + add), ("DELETE", take_away)):
        trigger = f"{name}_after_{event.split()[0].lower()}"
        action = f"BEGIN {body} END"
        if op.get_bind().dialect.name == "postgresql":
            op.execute(
                f"CREATE FUNCTION {trigger}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN NULL; END $$"
            )
            action = f"EXECUTE FUNCTION {trigger}()"
        op.execute(f"CREATE TRIGGER {trigger} AFTER {event} ON task_runs FOR EACH ROW {action}")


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
    create_task_counts()
    create_board_counts()
    index_the_unclaimed()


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
    # It covers the board's count. With no statistics, SQLite would otherwise as soon take the next index.
    index("task_runs", "board_active", "board_key", "created_at", "seq", "owner_key", "status", where=ACTIVE)
    index("task_runs", "board_ended", "board_key", "ended_at")
    index("task_runs", "lost", "cleanup_after", where="status = 'lost'")
    undelivered = f"(delivery_status IN ('pending', 'session_queued') OR delivery_status = 'failed') AND NOT {ACTIVE}"
    index("task_runs", "undelivered", "delivery_status", where=undelivered)
    disordered = f"started_at < created_at OR ended_at < started_at OR ({ACTIVE} AND ended_at IS NOT NULL)"
    index("task_runs", "disordered", "seq", where=disordered)
    index("task_runs", "by_requester_session", "requester_session_key", "created_at")
    # A task's three keys are mostly the same, so these are small.
    for name, key, time in (
        ("thread_newest", "nullif(board_key, owner_key)", "created_at"),
        ("thread_ended", "nullif(owner_key, board_key)", "ended_at"),
        ("inherited_newest", "nullif(owner_key, requester_session_key)", "created_at"),
        ("inherited_ended", "nullif(requester_session_key, owner_key)", "ended_at"),
    ):
        index("task_runs", name, sa.text(key), time, where=f"{key} IS NOT NULL")
    index("task_runs", "cleanup", "cleanup_after")
    index("task_runs", "last_ended", "ended_at", "seq", where="ended_at IS NOT NULL")
    for time in ("created_at", "ended_at"):
        index("task_runs", f"unsuccessful_by_{time}", time, "seq", where=f"status <> 'succeeded' AND NOT {ACTIVE}")
    index("task_runs", "launched", "requester_session_key", "source_id", where="launched")
    index("task_runs", "asked_in_thread", "origin_thread_id", "requested_by", "created_at", where="asked_in_chat")
    index("task_runs", "idempotency", "created_by", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True)
    for column in ("run_id", "child_session_key"):
        index("task_runs", f"by_{column}", column, "created_at", where=f"{column} IS NOT NULL")
    for column in ("parent_task_id", "parent_flow_id"):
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
        *map(number, ("wake_at", "cancel_requested_at", "ended_at", "task_pruned_at")),
        flag("asked_in_chat"),
        flag("imported"),
    )
    index("flow_runs", "newest", "created_at", "seq")
    index("flow_runs", "by_board", "board_key", "created_at")
    index("flow_runs", "live", "board_key", "created_at", where=LIVE)
    index("flow_runs", "pooled", "pool", "seq", where=LIVE)
    index("flow_runs", "quietest", "updated_at")
    disordered = "updated_at < created_at OR ended_at < created_at OR ended_at < updated_at"
    index("flow_runs", "disordered", "seq", where=f"{disordered} OR ({LIVE} AND ended_at IS NOT NULL)")
    index("flow_runs", "idempotency", "created_by", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True)
    for column in ("wake_at", "source_task_id", "ended_at", "task_pruned_at"):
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
    index("approvals", "undecided", "deadline_at", where="decision IS NULL")
    index("approvals", "of_turns", "deadline_at", where="turn_id IS NOT NULL")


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
    index("notices", "addressed_in_order", "id", where="state = 'addressed'")
    index("notices", "queued", "session_key", "id", where="state = 'queued'")
    index("notices", "owed", "id", where="state <> 'delivered'")
    index("notices", "standalone", "created_at", where="task_id IS NULL AND flow_id IS NULL")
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
    index("messages", "unsent_in_order", "id", where="state IN ('pending', 'sending')")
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
    index("agent_sessions", "open", "kind", where="closed_at IS NULL")
    index("agent_sessions", "unheard", "unheard_beats", where="unheard_beats > 0")
    index("agent_sessions", "quietest", "updated_at")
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
    index("agent_turns", "open_in_order", "id", where="state <> 'done'")
    index("agent_turns", "spoken", "requester_session_key", "id", where="kind = 'chat'")
    index("agent_turns", "oldest", "created_at")


def create_task_counts() -> None:
    op.create_table(
        "task_counts",
        *(text(name, required=True, primary_key=True) for name in ("status", "runtime")),
        counter("tasks"),
    )
    follow_tasks(
        "task_counts",
        "status, runtime",
        add="""INSERT INTO task_counts VALUES (NEW.status, NEW.runtime, 1)
            ON CONFLICT (status, runtime) DO UPDATE SET tasks = task_counts.tasks + 1;""",
        take_away="UPDATE task_counts SET tasks = tasks - 1 WHERE status = OLD.status AND runtime = OLD.runtime;",
    )


def create_board_counts() -> None:
    """How many of a board's tasks ended in each ten minutes. None of them expires before `first_cleanup`."""
    op.create_table(
        "board_counts",
        text("board_key", required=True),
        *(number(name, required=True) for name in ("ended_from", "first_cleanup")),
        counter("tasks"),
        sa.PrimaryKeyConstraint("board_key", "ended_from"),
        sqlite_with_rowid=False,
    )
    span, never = 600_000, 2**62
    its_row = f"NOT OLD.{ACTIVE} AND board_key = OLD.board_key AND ended_from = OLD.ended_at - OLD.ended_at % {span}"
    follow_tasks(
        "board_counts",
        "status, board_key, ended_at, cleanup_after",
        add=f"""INSERT INTO board_counts
            SELECT NEW.board_key, NEW.ended_at - NEW.ended_at % {span}, coalesce(NEW.cleanup_after, {never}), 1
            WHERE NEW.ended_at IS NOT NULL AND NOT NEW.{ACTIVE}
            ON CONFLICT (board_key, ended_from) DO UPDATE SET tasks = board_counts.tasks + 1, first_cleanup =
                CASE WHEN excluded.first_cleanup < board_counts.first_cleanup THEN excluded.first_cleanup
                ELSE board_counts.first_cleanup END;""",
        take_away=f"""UPDATE board_counts SET tasks = tasks - 1 WHERE {its_row};
            DELETE FROM board_counts WHERE {its_row} AND tasks = 0;""",
    )


def index_the_unclaimed() -> None:
    """Each start hands the owner whatever was made before there was one. These indexes are empty after that."""
    person, session = "(owner)", "agent:main:direct:(owner)"
    for table, column, value in (
        *((table, "requested_by", person) for table in ("task_runs", "flow_runs", "agent_turns")),
        *((table, "requester", person) for table in ("notices", "approvals")),
        *((table, "requester_session_key", session) for table in ("flow_runs", "agent_turns")),
        *((table, "session_key", session) for table in ("audiences", "agent_turns")),
    ):
        index(table, f"unclaimed_{column}", column, where=f"{column} = '{value}'")
