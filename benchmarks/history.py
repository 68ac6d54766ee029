"""Fill a SQLite ledger with a week of a busy team's work, in bulk."""

import json
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from ledger.delivery.notices import NoticePayload
from ledger.directory import direct_session
from ledger.store.migrate import migrate_sqlite
from ledger.tasks.records import Status
from ledger.timing import DAY, HOUR, MINUTE, Timing, system_clock

ACTIVE_TASKS = 20

# A third are on the owner's board. Of the ended, one in 20 failed, and one in 997 of the last day's was lost.
# One in 4 told a chat, and one in 12 is an agent's, with a flow and a session.
_FILL = """
CREATE TEMP TABLE shape AS
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :tasks)
    SELECT n, :now - :youngest - (:tasks - n) * :span / :tasks AS at, n > :tasks - :active AS is_active,
        n % 4 = 0 AS tells, n % 12 = 4 AS is_agent, printf('%06x', n * 2654435761 % 16777216) AS id,
        CASE WHEN n % 3 = 0 THEN :session ELSE 'agent:main:telegram:group:-100' || (n % 50) END AS session
    FROM numbers;
INSERT INTO task_runs (
        task_id, runtime, status, delivery_status, notify_policy, task, label, agent_id, requested_by, created_by,
        requester_session_key, owner_key, board_key, run_id, parent_flow_id, child_session_key, terminal_summary,
        created_at, started_at, last_event_at, ended_at, cleanup_after)
    SELECT 'b' || id, CASE WHEN is_agent THEN 'acp' WHEN n % 2 THEN 'cron' ELSE 'cli' END, status,
        CASE WHEN NOT tells THEN 'not_applicable' WHEN is_active THEN 'pending' ELSE 'delivered' END,
        CASE WHEN tells THEN 'done_only' ELSE 'silent' END,
        'python export.py --batch ' || n || ' --to /srv/exports', 'Export batch ' || n, 'main', 'me', 'operator',
        session, session, session, 'run-' || id, CASE WHEN is_agent AND NOT is_active THEN 'fl' || id END,
        CASE WHEN is_agent THEN 'agent:main:acp:' || id END, CASE WHEN NOT is_active THEN 'Wrote ' || n || ' rows.' END,
        at, at, CASE WHEN is_active THEN :now ELSE at + 5000 END, CASE WHEN NOT is_active THEN at + 5000 END,
        CASE WHEN status = 'lost' THEN at + :keep_lost WHEN NOT is_active THEN at + :keep END
    FROM (SELECT *, CASE WHEN is_active THEN 'running' WHEN n % 997 = 0 AND at + :keep_lost > :now + :hour THEN 'lost'
        WHEN n % 20 = 7 THEN 'failed' ELSE 'succeeded' END AS status FROM shape);
INSERT INTO task_events (task_id, at, kind)
    SELECT task_id, created_at, coalesce(column1, status)
    FROM task_runs CROSS JOIN (VALUES ('created'), ('started'), (NULL)) WHERE column1 NOTNULL OR ended_at NOTNULL;
INSERT INTO flow_runs (
        flow_id, sync_mode, status, notify_policy, goal, requested_by, created_by, requester_session_key, owner_key,
        board_key, revision, created_at, updated_at, ended_at)
    SELECT parent_flow_id, 'task_mirrored', status, 'silent', label, requested_by, created_by, owner_key, owner_key,
        board_key, 2, created_at, ended_at, ended_at FROM task_runs NOT INDEXED WHERE parent_flow_id NOTNULL;
INSERT INTO agent_sessions (session_key, agent, kind, updated_at, closed_at)
    SELECT child_session_key, 'main', 'child', ended_at, ended_at
    FROM task_runs NOT INDEXED WHERE parent_flow_id NOTNULL;
INSERT INTO notices (id, kind, state, task_id, session_key, requester, facts, path, address, created_at)
    SELECT seq, 'result', 'delivered', task_id, owner_key, requested_by, :facts, 'direct', :address, ended_at
    FROM task_runs WHERE delivery_status = 'delivered';
INSERT INTO messages (id, kind, state, key, address, contents, platform_id, created_at, waiting_since)
    SELECT id, 'text', 'sent', task_id, address, facts, id, created_at, created_at FROM notices;
INSERT INTO message_notices SELECT id, id FROM notices;
INSERT INTO audiences (ref, task_id, session_key) SELECT task_id, task_id, session_key FROM notices
"""


def fill(database: Path, tasks: int) -> None:
    """Nothing in it expires for an hour."""
    timing = Timing()
    values = {
        "tasks": tasks,
        "active": ACTIVE_TASKS,
        "now": system_clock(),
        "hour": HOUR,
        "youngest": MINUTE,
        "span": timing.keep - 2 * HOUR,
        "keep": timing.keep,
        "keep_lost": timing.keep_lost,
        "session": direct_session("me"),
        "address": "telegram:111",
        "facts": json.dumps(asdict(NoticePayload("Export batch", status=Status.SUCCEEDED, text="Wrote the rows."))),
    }
    database.parent.mkdir(mode=0o700, exist_ok=True)
    database.touch(mode=0o600)
    migrate_sqlite(database)
    with closing(_in_bulk(database)) as connection, connection:
        for statement in _FILL.split(";"):
            connection.execute(statement, values)


def expire(database: Path) -> int:
    """Make all but the last day's tasks due for pruning, and count them."""
    now = system_clock()
    with closing(_in_bulk(database)) as connection, connection:
        expiring = "UPDATE task_runs NOT INDEXED SET cleanup_after = ended_at + ? WHERE ended_at < ?"
        return connection.execute(expiring, (DAY, now - DAY)).rowcount


def _in_bulk(database: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(database)
    connection.executescript("PRAGMA cache_size = -1000000; PRAGMA temp_store = MEMORY")
    return connection
