"""A job's parameters as the fields of a form, for chat and for the page."""

import re
from collections.abc import Mapping

from bot.settings.jobs import JobSettings
from ledger.flows.environment import shown
from ledger.forms.fields import Field
from taskbell_client.secret_names import SecretKind, kind_of

_IN_BACKTICKS = re.compile(r"(`{1,3})([^`]*)\1")


def fields_of(job: JobSettings) -> tuple[Field, ...]:
    """Make a field of each of a job's parameters.

    A field does not know its parameter's pattern: `Parameter.accepted` checks that.
    """
    return tuple(
        Field(
            name,
            description=parameter.description,
            choices=parameter.shown_choices(name),
            default=parameter.default,
            secret=kind_of(name) is SecretKind.PASSWORD or parameter.choices != parameter.shown_choices(name),
        )
        for name, parameter in job.params.items()
    )


def holds_a_secret(values: Mapping[str, str]) -> bool:
    return shown(values) != values


def cleaned(text: str) -> str:
    """Take away the spaces and backticks that come along with a pasted value."""
    found = _IN_BACKTICKS.fullmatch(text.strip())
    return (found[2] if found else text).strip()
