"""Delivery lanes, streamed files, and the counts behind caps and quotas."""

from alembic import op

from ledger.store.migrations.columns import counter, flag, index, number, text

revision = "0003"
down_revision = "0002"

# Counted for each row beside its text, for its ids, times and indexes.
_SUBJECT_BYTES = 2048
_PART_BYTES = 128
_TASK_TEXT = ("task", "label", "progress_summary", "output_tail", "terminal_summary", "error")
_FLOW_TEXT = ("goal", "current_step", "blocked_summary", "summary", "error", "state_json", "wait_json", "signals_json")


def upgrade() -> None:
    add_delivery_lanes()
    cap_commands()
    stream_and_count()


def add_delivery_lanes() -> None:
    """Note whose file each message is, when its wait was set, and when its copy is to be edited."""
    op.add_column("messages", text("sender", required=True, server_default=""))
    op.add_column("messages", number("deferred_at"))
    op.add_column("messages", number("edit_due_at"))
    op.add_column("messages", flag("overdue"))
    index("messages", "to_edit", "address", "edit_due_at", where="edit_due_at IS NOT NULL")
    index("task_delivery_state", "last_shown", "card_shown_at")


def cap_commands() -> None:
    """Mark the launches that do not count against a node's cap on commands."""
    op.add_column("task_launches", flag("uncapped"))
    op.execute(
        """UPDATE task_launches SET uncapped = TRUE WHERE state <> 'over'
           AND NOT (SELECT is_command FROM task_runs WHERE task_runs.task_id = task_launches.task_id)"""
    )


def stream_and_count() -> None:
    """Store files over many commits, and count each agent's tasks and each token's bytes."""
    op.add_column("task_files", text("digest"))
    op.add_column("task_files", number("hidden_at"))  # Set while it is being stored or removed.
    index("task_files", "hidden", "hidden_at", where="hidden_at IS NOT NULL")
    create_agent_counts()
    create_token_storage()


def _is_postgres() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def _trigger(name: str, event: str, table: str, body: str, when: str = "") -> None:
    name = "_".join([name, *event.lower().split()[:2]])
    action = f"BEGIN {body} END"
    if _is_postgres():
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} RETURN OLD; END $$")
        action = f"EXECUTE FUNCTION {name}()"
    op.execute(f"CREATE TRIGGER {name} {event} ON {table} FOR EACH ROW {f'WHEN ({when})' if when else ''} {action}")


def create_agent_counts() -> None:
    op.create_table(
        "agent_counts", text("agent_id", required=True, primary_key=True), counter("active"), counter("total")
    )

    def active(row: str) -> str:
        return f"CASE WHEN {row}.status = 'queued' OR {row}.status = 'running' THEN 1 ELSE 0 END"

    op.execute(
        f"INSERT INTO agent_counts SELECT agent_id, sum({active('task_runs')}), count(*) FROM task_runs GROUP BY 1"
    )
    add = f"""INSERT INTO agent_counts VALUES (NEW.agent_id, {active("NEW")}, 1) ON CONFLICT (agent_id)
        DO UPDATE SET active = agent_counts.active + excluded.active, total = agent_counts.total + 1;"""
    take_away = f"""UPDATE agent_counts SET active = active - {active("OLD")}, total = total - 1
        WHERE agent_id = OLD.agent_id;"""
    forget = "DELETE FROM agent_counts WHERE agent_id = OLD.agent_id AND total = 0;"
    changed = f"{active('OLD')} <> {active('NEW')} OR OLD.agent_id <> NEW.agent_id"
    _trigger("agent_counts", "AFTER INSERT", "task_runs", add)
    _trigger("agent_counts", "AFTER UPDATE OF status, agent_id", "task_runs", take_away + add, changed)
    _trigger("agent_counts", "AFTER DELETE", "task_runs", take_away + forget)


def create_token_storage() -> None:
    op.create_table("token_storage", text("creator", required=True, primary_key=True), counter("bytes"))

    def size(table: str, row: str) -> str:
        if table == "task_files":
            return f"({_PART_BYTES} + {row}.size)"
        columns = {"task_runs": _TASK_TEXT, "flow_runs": _FLOW_TEXT, "task_events": ("detail",)}[table]
        length = "octet_length({})" if _is_postgres() else "length(CAST({} AS BLOB))"
        lengths = " + ".join(f"coalesce({length.format(f'{row}.{column}')}, 0)" for column in columns)
        return f"({_PART_BYTES if table == 'task_events' else _SUBJECT_BYTES} + {lengths})"

    def with_parts(table: str, row: str) -> str:
        parts = ("task_events", "task_files") if table == "task_runs" else ()
        sums = (
            f"(SELECT coalesce(sum({size(part, part)}), 0) FROM {part} WHERE task_id = {row}.task_id)" for part in parts
        )
        return " + ".join([size(table, row), *sums])

    def by_token(row: str) -> str:
        return f"substr({row}.created_by, 1, 6) = 'token:'"

    def charge(creator: str, amount: str) -> str:
        return f"UPDATE token_storage SET bytes = bytes + ({amount}) WHERE creator = {creator};"

    add_up = "ON CONFLICT (creator) DO UPDATE SET bytes = token_storage.bytes + excluded.bytes"
    for table, columns in (("task_runs", _TASK_TEXT), ("flow_runs", _FLOW_TEXT)):
        name, growth = f"token_storage_{table}", f"{size(table, 'NEW')} - {size(table, 'OLD')}"
        op.execute(
            f"""INSERT INTO token_storage SELECT created_by, sum({with_parts(table, table)}) FROM {table}
                WHERE {by_token(table)} GROUP BY created_by {add_up}"""
        )
        added = f"INSERT INTO token_storage VALUES (NEW.created_by, {size(table, 'NEW')}) {add_up};"
        _trigger(name, "AFTER INSERT", table, added, by_token("NEW"))
        _trigger(
            name, f"AFTER UPDATE OF {', '.join(columns)}", table, charge("NEW.created_by", growth), by_token("NEW")
        )
        # Before, and for its parts too: by the time that they go, their triggers cannot find whose they were.
        _trigger(
            name, "BEFORE DELETE", table, charge("OLD.created_by", f"-({with_parts(table, 'OLD')})"), by_token("OLD")
        )
    for table, column in (("task_events", "detail"), ("task_files", "size")):
        for event, row, amount in (
            ("AFTER INSERT", "NEW", size(table, "NEW")),
            (f"AFTER UPDATE OF {column}", "NEW", f"{size(table, 'NEW')} - {size(table, 'OLD')}"),
            ("AFTER DELETE", "OLD", f"-{size(table, 'OLD')}"),
        ):
            creator = f"(SELECT created_by FROM task_runs WHERE task_id = {row}.task_id)"
            _trigger(f"token_storage_{table}", event, table, charge(creator, amount))
