"""Find the task that someone means, among those within their reach."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ledger.directory import board_key
from ledger.errors import Ambiguous, NotFound
from ledger.tasks import newest
from ledger.tasks import records as tasks
from ledger.tasks.records import ACTIVE, Task
from ledger.transaction import Tx
from taskbell_client.scrubbing import printable
from taskbell_client.text import one_line

NEWEST_FIRST = "ORDER BY created_at DESC, seq DESC"
_CANDIDATES = 6
NOT_A_TOKENS = "substr(created_by, 1, 6) <> 'token:'"


@dataclass(frozen=True)
class Scope:
    """A condition on tasks or flows, with `{id}` for their id. Outside it, an id answers as an unknown one does."""

    condition: str = "TRUE"
    params: dict[str, Any] = field(default_factory=dict)
    own_first: bool = False  # A session key means a reporter token's work only if the session has no other.
    creator: str | None = None  # Set where the condition tests only this.

    @property
    def on_tasks(self) -> str:
        return self.condition.format(id="task_runs.task_id")

    @property
    def on_flows(self) -> str:
        return self.condition.format(id="flow_runs.flow_id")

    @classmethod
    def of_creator(cls, creator: str) -> "Scope":
        return cls("created_by = :reach_creator", {"reach_creator": creator}, creator=creator)

    @classmethod
    def of_chat(cls, session_key: str, dm_of: str | None = None) -> "Scope":
        """The tasks of a session, those that it was told of, and in a DM those that its person asked for."""
        condition = """(
            :reach_key IN (owner_key, board_key, requester_session_key) OR requested_by = :reach_person
            OR EXISTS (SELECT 1 FROM audiences WHERE ref = {id} AND session_key IN :reach_told)
        )"""
        told = [session_key, board_key(session_key)]
        return cls(condition, {"reach_key": session_key, "reach_person": dm_of, "reach_told": told})


EVERYTHING = Scope()
OPERATOR_AS_REPORTER = Scope(own_first=True)


async def _with_id(tx: Tx, task_id: str, scope: Scope) -> Task | None:
    if scope.creator or scope.condition == EVERYTHING.condition:
        task = await tx.fetch(tasks.BY_ID, task_id)
        return task if task and scope.creator in (None, task.created_by) else None
    return next(iter(await tasks.select(tx, f"task_id = :id AND {scope.on_tasks}", id=task_id, **scope.params)), None)


async def find(tx: Tx, lookup: str, scope: Scope = EVERYTHING, *, to_change: bool = False) -> Task:
    """Take an id, a run id, a session key or the start of an id. A change never guesses among active tasks.

    A reporter token chooses its own run ids and keys, so for the operator they never hide another task.
    """
    lookup = printable(lookup).strip()
    if not lookup:
        raise NotFound("Say which task: give its id.")
    for task_id in (lookup,) if lookup.islower() else (lookup, lookup.lower()):
        if task := await _with_id(tx, task_id, scope):
            return task
    params = {**scope.params, "typed": lookup, "lower": lookup.lower(), "key": tx.people.stored_key(lookup)}
    params["after"] = lookup.lower() + "~"

    async def matching(parts: Iterable[str], limit: int, among: str = "TRUE") -> list[Task]:
        return await newest.of_any(tx, parts, f"{scope.on_tasks} AND {among}", "created_at", limit, **params)

    async def named(among: str = "TRUE", *, by_session: bool = True) -> list[Task]:
        in_session = ":key IN (requester_session_key, owner_key)" if by_session else "FALSE"
        active = f"(:typed IN (run_id, child_session_key) OR {in_session}) AND {ACTIVE}"
        parts = ("run_id = :typed", "child_session_key = :typed", *(newest.ASKED_FOR_OR_OWNED if by_session else ()))
        found = await matching([active], _CANDIDATES, among) if to_change else []
        return found or await matching(parts, 1, among)

    by_start = ["task_id >= :lower AND task_id < :after"]
    is_operators = scope.condition == EVERYTHING.condition
    found = await named(NOT_A_TOKENS, by_session=scope.own_first) if is_operators else []
    if not found and (found := await named()) and is_operators and to_change:
        found += [task for task in await matching(by_start, _CANDIDATES, NOT_A_TOKENS) if task not in found]
    found = found or await matching(by_start, _CANDIDATES)
    found = found or await matching(["task_id = (SELECT task_id FROM approvals WHERE approval_id = :lower)"], 1)
    if not found:
        raise NotFound(f"There is no task {one_line(tx.scrub(lookup), 80)}.")
    if len(found) > 1:
        listed = "; ".join(f"{task.task_id} ({one_line(task.title, 30)}, {task.status.spoken})" for task in found)
        message = f"{one_line(tx.scrub(lookup), 80)} matches several tasks. Give one id: {listed}."
        raise Ambiguous(message, [task.task_id for task in found])
    return found[0]
