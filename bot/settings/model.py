"""The shape of taskbell.toml. Every key is optional."""

import re
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    create_model,
    model_validator,
)

from bot.errors import did_you_mean
from bot.settings.agents import AgentSettings, MediaKind, MediaSettings
from bot.settings.jobs import JobName, JobSettings
from bot.settings.platform_tables import PlatformTables
from bot.settings.tables import Duration, Table, Url, Zone, matching
from ledger.addresses import CONSOLE, Address, person_examples
from ledger.directory import UNCLAIMED, People, Person
from ledger.limits import Limits
from ledger.timing import MINUTE, Timing


@dataclass(frozen=True)
class ActiveHours:
    start: int
    end: int

    @classmethod
    def parse(cls, written: object) -> "ActiveHours":
        time = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"
        found = re.fullmatch(rf"\s*{time}\s*[-–]\s*{time}\s*", str(written))
        if not found:
            raise ValueError(f'{written!r} is not a span of hours. Write it like "08:00-22:00".')
        start, end = (int(found[hour]) * 60 + int(found[hour + 1]) for hour in (1, 3))
        if start == end:
            raise ValueError(f"{written!r} starts when it ends. Leave the key out for the whole day.")
        return cls(start, end)

    def include(self, moment: datetime) -> bool:
        minute = moment.hour * 60 + moment.minute
        return self.start <= minute < self.end if self.start < self.end else not self.end <= minute < self.start


def person_id(written: object) -> Address:
    address = Address.parse(str(written)) if ":" in str(written) else None
    if address is None or not address.is_direct or address.thread or address == CONSOLE:
        raise ValueError(f"{written!r} is not a person's id. Write it like {person_examples()}.")
    return address


def person_name(written: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,63}", written):
        raise ValueError("A name is letters, digits, spaces, dots and dashes.")
    return written


def _shared_chat(written: object) -> Address:
    address = Address.parse(str(written))
    if address.is_direct:
        raise ValueError(f"{written!r} is not a group or channel. List people under [people] instead.")
    return address


_IS_HTTP = matching(r"https?://\S+", "It must be an http:// or https:// URL.")
PersonName = Annotated[str, AfterValidator(person_name)]
PostgresUrl = Annotated[
    str, matching(r"postgres(ql)?://\S*", "It must be a postgresql:// URL. Leave the key out to use SQLite.")
]


class PersonSettings(Table):
    ids: tuple[Annotated[Address, PlainValidator(person_id)], ...] = ()
    operator: bool = False
    tz: Zone | None = None


class GroupSettings(Table):
    members: tuple[str, ...] = ()


class HttpSettings(Table):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8765, ge=0, le=65535)
    public_url: Annotated[Url, _IS_HTTP] | None = None


class MonitoringSettings(Table):
    ping_url: Annotated[str, _IS_HTTP] | None = Field(default=None, repr=False)
    ping_every: Duration = Field(default=MINUTE, gt=0)


class HeartbeatSettings(Table):
    every: Duration = 30 * MINUTE
    active_hours: Annotated[ActiveHours, PlainValidator(ActiveHours.parse)] | None = None
    tz: Zone | None = None


if TYPE_CHECKING:
    LimitsSettings = Table
    TimingSettings = Table
else:
    LimitsSettings = create_model(
        "LimitsSettings",
        __base__=Table,
        **{name: (int, Field(default, gt=0)) for name, default in asdict(Limits()).items()},
    )
    TimingSettings = create_model(
        "TimingSettings",
        __base__=Table,
        **{name: (Duration, Field(default, gt=0)) for name, default in asdict(Timing()).items()},
    )


class Settings(PlatformTables):
    owner: str | None = None
    open_chats: tuple[Annotated[Address, PlainValidator(_shared_chat)], ...] = ()
    database: PostgresUrl | None = Field(None, repr=False)
    secrets: tuple[Annotated[str, Field(min_length=4)], ...] = Field((), repr=False)
    people: dict[PersonName, PersonSettings] = Field(default_factory=dict)
    groups: dict[PersonName, GroupSettings] = Field(default_factory=dict)
    http: HttpSettings = Field(default_factory=HttpSettings)
    monitoring: MonitoringSettings = Field(default_factory=MonitoringSettings)
    heartbeat: HeartbeatSettings = Field(default_factory=HeartbeatSettings)
    limits: LimitsSettings = Field(default_factory=LimitsSettings)
    timing: TimingSettings = Field(default_factory=TimingSettings)
    jobs: dict[JobName, JobSettings] = Field(default_factory=dict)
    agents: dict[JobName, AgentSettings] = Field(default_factory=dict)
    media: dict[MediaKind, MediaSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        taken = {name.casefold(): f"[people.{name}]" for name in self.people}
        for name, group in self.groups.items():
            if name.casefold() in taken:
                raise ValueError(f"[groups.{name}] and {taken[name.casefold()]} have the same name. Rename one.")
            taken[name.casefold()] = f"[groups.{name}]"
            for member in group.members:
                if member not in self.people:
                    hint = (
                        " A group cannot hold a group." if member in self.groups else did_you_mean(member, self.people)
                    )
                    raise ValueError(f"groups.{name}.members: {member!r} is not under [people].{hint}")
        return self

    @model_validator(mode="after")
    def _check_lists_of_names(self) -> Self:
        lists = {f"agents.{name}.allow": agent.allow for name, agent in self.agents.items()}
        for name, job in self.jobs.items():
            lists |= {f"jobs.{name}.allow": job.allow, f"jobs.{name}.owners": job.owners}
            lists[f"jobs.{name}.approval"] = job.approval.approvers if job.approval else None
        known = [*self.people, *self.groups]
        for name, job in self.jobs.items():
            if job.approval and (prompt := job.approval.prompt) in known:
                raise ValueError(f'jobs.{name}.approval: text is the question. To name approvers, write ["{prompt}"].')
        for key, entries in lists.items():
            for entry in entries or ():
                if ":" in entry and key.endswith(".allow"):
                    try:
                        _shared_chat(entry)
                    except ValueError as error:
                        raise ValueError(f"{key}: {error}") from None
                elif entry not in known:
                    raise ValueError(f"{key}: {entry!r} is not under [people] or [groups].{did_you_mean(entry, known)}")
        return self

    @model_validator(mode="after")
    def _check_people(self) -> Self:
        if self.owner is not None and self.owner not in self.people:
            raise ValueError(f"The owner {self.owner!r} is not under [people].{did_you_mean(self.owner, self.people)}")
        if self.owner is None and len(self.people) > 1:
            raise ValueError(f'With several people, name the owner at the top: owner = "{next(iter(self.people))}"')
        holders: dict[str, str] = {}
        for name, person in self.people.items():
            for address in person.ids:
                if holders.setdefault(address.chat, name) != name:
                    raise ValueError(f"The id {address.chat} is listed for both {holders[address.chat]} and {name}.")
        return self

    def known_people(self) -> People:
        return People(
            tuple(Person(name, each.ids, each.operator, tz=str(each.tz or "")) for name, each in self.people.items()),
            self.owner or next(iter(self.people), UNCLAIMED),
            self.open_chats,
            groups={name: group.members for name, group in self.groups.items()},
            job_owners={name: job.owners for name, job in self.jobs.items() if job.owners},
        )
