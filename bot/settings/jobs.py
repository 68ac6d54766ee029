"""The `[jobs.NAME]` tables: the only work that chat can start."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from bot.local_zone import local_zone_name
from bot.settings import arguments, patterns
from bot.settings.env_files import VARIABLE_NAME
from bot.settings.job_approval import JobApproval
from bot.settings.tables import Duration, Table, Zone, matching
from ledger.addresses import Origin
from ledger.cron.schedule import Schedule
from ledger.errors import Invalid
from ledger.flows.environment import shown
from ledger.tasks.records import NotifyPolicy
from ledger.timing import system_clock
from taskbell_client.durations import parse_duration

JobName = Annotated[str, matching(r"[a-z0-9][a-z0-9_-]{0,39}", "A name is up to 40 small letters, digits, - and _.")]


def _as_list(written: object) -> object:
    return [written] if isinstance(written, str) else written


def _as_text(written: object) -> str:
    if not isinstance(written, str | int) or "\0" in str(written):
        raise ValueError("A variable's value is text, in quotes, with no NUL character.")
    return str(written).lower() if isinstance(written, bool) else str(written)


_VariableName = Annotated[
    str, matching(VARIABLE_NAME, "A variable's name is letters, digits and _, and does not start with TASKBELL_.")
]
_VariableValue = Annotated[str, PlainValidator(_as_text)]


class Parameter(Table):
    description: str = Field(default="", max_length=200)
    choices: tuple[str, ...] = ()
    pattern: str | None = None
    default: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.choices) == (self.pattern is not None):
            raise ValueError("A parameter has either `choices` or a `pattern`.")
        if problem := patterns.problem_with(self.pattern or ""):
            raise ValueError(problem)
        try:
            if self.default is not None:
                self.accepted("The default", self.default)
        except Invalid as error:
            raise ValueError(str(error)) from None
        return self

    def accepted(self, name: str, value: str) -> str:
        if self.pattern is not None:
            try:
                if patterns.matches(self.pattern, value):
                    return value
            except TimeoutError:
                raise Invalid(f"{name} was refused: checking it against {self.pattern} took too long.") from None
            raise Invalid(f"{name} must match the pattern {self.pattern}")
        # A phone may have added a capital.
        alike = [choice for choice in self.choices if choice.casefold() == value.casefold()]
        if value in alike or len(alike) == 1:
            return value if value in alike else alike[0]
        raise Invalid(f"{name} must be one of {', '.join(self.shown_choices(name)) or 'its choices'}.")

    def shown_choices(self, name: str) -> tuple[str, ...]:
        """List the choices, or none if any is a secret."""
        return self.choices if all(shown({name: each})[name] == each for each in self.choices) else ()


class JobSettings(Table):
    description: str = Field(default="", max_length=200)
    command: str | tuple[str, ...] = Field(default="", repr=False)
    flow: str | None = None
    cwd: str | None = None
    params: dict[str, Parameter] = Field(default_factory=dict)
    timeout: Duration = 0
    retries: int = Field(default=0, ge=0, lt=100)
    concurrency: int = Field(default=1, ge=1, le=1000)
    allow: tuple[str, ...] | None = None
    owners: tuple[str, ...] = ()
    notify: NotifyPolicy = NotifyPolicy.DONE_ONLY
    on: str | None = Field(default=None, min_length=1)
    alert_if_quiet: Duration = 0
    alert_on: str | None = Field(default=None, min_length=1)
    env: dict[_VariableName, _VariableValue] = Field(default_factory=dict, repr=False)
    env_file: str | None = Field(default=None, min_length=1)
    attach: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    approval: JobApproval = None
    schedule: str | None = Field(default=None, min_length=1)
    tz: Zone | None = None
    to: Annotated[Origin, PlainValidator(lambda written: Origin.parse(str(written)))] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.flow):
            raise ValueError("A job has either a `command` or a `flow`.")
        if self.flow and self.retries:
            raise ValueError("A flow is never run again from its start. Give its steps a `retry` instead of `retries`.")
        if problem := patterns.problem_with(self.alert_on or ""):
            raise ValueError(f"alert_on: {problem}")
        names = list(self.params)
        for position, name in enumerate(names):
            if problem := arguments.name_problem(name, names[:position]):
                raise ValueError(problem)
        return self

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.schedule is None:
            if self.tz or self.to:
                raise ValueError(f"`{'tz' if self.tz else 'to'}` belongs to a `schedule`, and this job has none.")
            return self
        if missing := [name for name, each in self.params.items() if each.default is None]:
            raise ValueError(f"A scheduled run has nobody to ask for {missing[0]}. Give that parameter a `default`.")
        try:
            now = system_clock()
            self.schedule_from(now).check(now)
        except Invalid as error:
            raise ValueError(f"schedule: {error}") from None
        return self

    def schedule_from(self, start: int) -> Schedule:
        """Read `schedule`: a crontab expression, or an interval, which counts from `start`."""
        written, zone = " ".join((self.schedule or "").split()), str(self.tz or local_zone_name() or "")
        if re.fullmatch(r"(?i)every .*|[\d.]+ ?[a-z][\w .]*", written):
            return Schedule(zone, every=parse_duration(written.lower().removeprefix("every ")), start=start)
        if not zone:
            raise Invalid('This machine\'s time zone has no name. Give one, such as tz = "Europe/Madrid".')
        return Schedule(zone, cron=written)

    def values_from(self, given: dict[str, str], job_name: str) -> dict[str, str]:
        """Check every parameter's value. Patterns take time, so the service calls this in a thread."""
        values = arguments.checked(given, {name: each.default for name, each in self.params.items()}, job_name)
        return {name: self.params[name].accepted(name, value) for name, value in values.items()}
