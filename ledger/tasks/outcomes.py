"""What a task or flow ended with."""

from dataclasses import dataclass

from ledger.tasks.records import Status, Task
from ledger.transaction import Tx
from taskbell_client.text import clip

MAX_RESULT_WIDTH = 256 * 1024


@dataclass(frozen=True)
class Outcome:
    status: Status
    summary: str | None = None
    error: str | None = None

    @classmethod
    def of(cls, task: Task) -> "Outcome":
        return cls(task.status, task.terminal_summary, task.error)

    @property
    def cause(self) -> str:
        return (self.error or "").partition("\n")[0]


def shown_text(tx: Tx, text: str | None) -> str | None:
    return (clip(tx.scrub(text).strip("\n"), MAX_RESULT_WIDTH) or None) if text else None


def scrubbed(tx: Tx, outcome: Outcome) -> Outcome:
    shown = shown_text(tx, outcome.summary), shown_text(tx, outcome.error)
    return outcome if shown == (outcome.summary, outcome.error) else Outcome(outcome.status, *shown)
