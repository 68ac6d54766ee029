"""The `[jobs.NAME]` tables: the only work that chat can start."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from bot.settings import arguments, patterns
from bot.settings.tables import Duration, Table, matching
from ledger.errors import Invalid
from ledger.flows.environment import shown
from ledger.tasks.records import NotifyPolicy

JobName = Annotated[str, matching(r"[a-z0-9][a-z0-9_-]{0,39}", "A name is up to 40 small letters, digits, - and _.")]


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

    def values_from(self, given: dict[str, str], job_name: str) -> dict[str, str]:
        """Check every parameter's value. Patterns take time, so the service calls this in a thread."""
        values = arguments.checked(given, {name: each.default for name, each in self.params.items()}, job_name)
        return {name: self.params[name].accepted(name, value) for name, value in values.items()}
