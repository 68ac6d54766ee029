"""Who may answer a question, and how many of them must."""

from collections.abc import Sequence
from dataclasses import dataclass

from ledger.directory import People


@dataclass(frozen=True)
class Approvers:
    names: Sequence[str] | None = None  # As `People.references`. By default, the requester and the operators.
    self_approve: bool = True
    count: int = 1  # How many must approve. One rejection is always enough.

    @property
    def is_personal(self) -> bool:
        """Whether only listed people count, each for themselves. A guest or a proxy could be anybody's second vote."""
        return self.count > 1 or not self.self_approve

    def among(self, people: People, requester: str) -> list[str]:
        """Return who may decide. It is looked up each time, so someone who has been removed no longer can."""
        operators = [people.owner, *(person.id for person in people.persons if person.operator)]
        names = people.expand([requester, *operators] if self.names is None else self.names)
        return [
            name
            for name in names
            if (self.self_approve or name != requester)
            and (people.with_id(name) or (":" in name and not self.is_personal))
        ]

    def are_enough(self, people: People, requester: str) -> bool:
        return len(self.among(people, requester)) >= self.count
