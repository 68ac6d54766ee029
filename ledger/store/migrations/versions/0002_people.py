"""Schema changes for people."""

import json

import sqlalchemy as sa
from alembic import op

from ledger.store.migrations.columns import flag, text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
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
