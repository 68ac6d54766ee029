"""Find the tasks that belong to another task, a flow or an agent's session."""

from ledger.addresses import Address
from ledger.directory import board_key
from ledger.tasks import records as tasks
from ledger.tasks.lookup import NEWEST_FIRST
from ledger.tasks.records import ACTIVE, Task
from ledger.transaction import Tx


async def with_ids(tx: Tx, ids: list[str | None]) -> list[Task]:
    """Return those of the tasks that still exist."""
    return await tasks.select(tx, "task_id IN :ids", ids=list(filter(None, ids)))


async def newest_children(tx: Tx, task_id: str | None, limit: int) -> list[Task]:
    return await tasks.select(tx, f"parent_task_id = :id {NEWEST_FIRST} LIMIT {limit}", id=task_id)


async def reporting_to(tx: Tx, task_id: str) -> list[Task]:
    """Return the children whose results go to this task, oldest first."""
    return await tasks.select(tx, "parent_task_id = :id AND tells = 'parent' ORDER BY seq", id=task_id)


async def newest_in_flow(tx: Tx, flow_id: str, limit: int) -> list[Task]:
    return await tasks.select(tx, f"parent_flow_id = :id {NEWEST_FIRST} LIMIT {limit}", id=flow_id)


async def newest_run_in(tx: Tx, child_session_key: str, limit: int) -> list[Task]:
    return await tasks.select(tx, f"child_session_key = :key {NEWEST_FIRST} LIMIT {limit}", key=child_session_key)


async def active_spawned_by(tx: Tx, session_key: str) -> list[Task]:
    spawned = f"{ACTIVE} AND launched AND source_id = :key AND child_session_key IS NOT NULL"
    return await tasks.select(tx, spawned, key=session_key)


async def newest_from_source(tx: Tx, source_id: str, session_key: str, limit: int) -> list[Task]:
    """Return the latest tasks that the service started from one source for one chat."""
    own = f"launched AND source_id = :source AND requester_session_key = :key ORDER BY seq DESC LIMIT {limit}"
    return await tasks.select(tx, own, source=source_id, key=session_key)


async def last_asked_in_thread(tx: Tx, thread: Address, session_key: str, person_id: str) -> Task | None:
    """Return the latest task that a person gave an agent directly in a thread."""
    asked = await tasks.select(
        tx,
        f"""board_key = :board AND origin_to = :to AND origin_thread_id = :thread AND requested_by = :person
            AND runtime = 'acp' AND launched AND asked_in_chat
            AND NOT EXISTS (SELECT 1 FROM agent_started WHERE ref = task_runs.task_id) {NEWEST_FIRST} LIMIT 1""",
        board=board_key(session_key),
        to=thread.to,
        thread=thread.thread,
        person=person_id,
    )
    return next(iter(asked), None)
