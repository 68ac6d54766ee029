"""The one seam between tasks and the features that follow them. `ledger.features` fills these lists.

Hooks run in their list's order, in the transaction of the change. One that returns a task gives it as it then stands.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from ledger.tasks.outcomes import Outcome
from ledger.tasks.records import Task
from ledger.transaction import Tx

if TYPE_CHECKING:
    from ledger.tasks.creation import NewTask

created: list[Callable[[Tx, Task, "NewTask"], Awaitable[Task]]] = []
# Its status, progress or notify policy has changed.
changed: list[Callable[[Tx, Task], Awaitable[None]]] = []
ended: list[Callable[[Tx, Task], Awaitable[Task]]] = []
# It has ended, and so have the children that end with it.
closed: list[Callable[[Tx, Task], Awaitable[None]]] = []
# The real outcome of a task that the ledger had given up, and when that came about.
late_result: list[Callable[[Tx, Task, Outcome, int], Awaitable[Task]]] = []
# Asked before a task is given up: a feature may have a record of how it really ended.
known_outcome: list[Callable[[Tx, Task], Awaitable[Outcome | None]]] = []
