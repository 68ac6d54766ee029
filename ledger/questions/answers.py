"""The kinds of answer that a question can expect, and how what a person gives is read as one."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from ledger.errors import Invalid, TooLarge
from ledger.forms import fields as form_fields
from ledger.forms.fields import Field
from taskbell_client.text import one_line, width

MAX_CHOICES = 25
CHOICE_WIDTH = 75
_YES = ("yes", "y", "ok", "okay", "approve", "approved", "allow", "👍")
_NO = ("no", "n", "reject", "rejected", "decline", "deny", "👎")
_SKIN_TONES = re.compile("[\U0001f3fb-\U0001f3ff]")


# What a person typed, or a form's values in their own types.
Given = str | Mapping[str, Any]


class AnswerKind(StrEnum):
    YES_NO = "yes_no"
    CHOICE = "choice"
    TEXT = "text"
    FORM = "form"


class Option(NamedTuple):
    id: str
    label: str
    kind: str  # The chat command that picks it: approve, reject or answer.


APPROVE_OR_REJECT = (Option("approve", "Approve", "approve"), Option("reject", "Reject", "reject"))
DECLINE = Option("reject", "Decline", "reject")
YES_OR_DECLINE = (Option("approve", "Yes", "approve"), DECLINE)
TEXT_FIELD = Field("answer", "The answer")


@dataclass(frozen=True)
class Expected:
    """What a question takes for an answer. Any question can also be refused."""

    kind: AnswerKind = AnswerKind.YES_NO
    options: tuple[Option, ...] = APPROVE_OR_REJECT
    fields: tuple[Field, ...] = ()  # Those of a form, or the one that a choice stands for.
    schema: Any = None  # A JSON Schema. An answer is checked against it before the write that records it.

    @classmethod
    def choice(cls, choices: Sequence[str]) -> "Expected":
        if not 1 <= len(choices) <= MAX_CHOICES:
            raise Invalid(f"A question takes 1 to {MAX_CHOICES} choices.")
        if any(not choice.strip() or width(choice) > CHOICE_WIDTH or "\n" in choice for choice in choices):
            raise Invalid(f"A choice is one line of 1 to {CHOICE_WIDTH} characters.")
        if len(set(choices)) < len(choices):
            raise Invalid("The choices must differ from each other.")
        picks = (Option(str(number), choice, "answer") for number, choice in enumerate(choices))
        return cls(AnswerKind.CHOICE, (*picks, DECLINE))

    @classmethod
    def text(cls, schema: Any = None) -> "Expected":
        return cls(AnswerKind.TEXT, (Option("answer", "Answer", "answer"), DECLINE), schema=schema)

    @classmethod
    def form(cls, fields: Sequence[Field], schema: Any = None) -> "Expected":
        return cls(AnswerKind.FORM, (Option("answer", "Fill in", "answer"), DECLINE), tuple(fields), schema)

    @property
    def choices(self) -> list[str]:
        is_choice = self.kind is AnswerKind.CHOICE
        return [option.label for option in self.options if is_choice and option.kind == "answer"]

    def read(self, kind: str, number: int | None, given: Given | None) -> tuple[Option, Any]:
        """Return the option that a person picked, and the answer's value. Raise `Invalid` if it is no answer."""
        if kind == "answer" and number is None and isinstance(given, str):
            kind, number = self._meaning_of(given)
        option = next((o for index, o in enumerate(self.options) if o.kind == kind and number in (None, index)), None)
        if option is None or (kind == "answer" and given is None and not (self.choices and number is not None)):
            raise Invalid(self.hint)
        if kind != "answer":
            return option, None
        if self.kind is AnswerKind.CHOICE:
            if number is None:
                raise Invalid(self.hint)
            return option, option.label
        assert given is not None
        return option, self._values(given) if self.kind is AnswerKind.FORM else self._text(given)

    @property
    def hint(self) -> str:
        """Say what would be an answer."""
        return {
            AnswerKind.YES_NO: "Answer yes or no.",
            AnswerKind.CHOICE: f"Answer with one of: {one_line(', '.join(self.choices), 400)}. Or decline.",
            AnswerKind.TEXT: "Answer with some text, or decline.",
            AnswerKind.FORM: f"Answer with {' '.join(f'{field.name}=…' for field in self.fields)}, or decline.",
        }[self.kind]

    def could_be_answer(self, typed: str) -> bool:
        """Whether typed words say yes, no or a choice, or the question takes any text."""
        return self.kind in (AnswerKind.TEXT, AnswerKind.FORM) or self._meaning_of(typed) != ("answer", None)

    def _meaning_of(self, typed: str) -> tuple[str, int | None]:
        """Read typed words as a press. A phone may have added a capital or a full stop."""
        if self.choices and self.fields:
            typed = typed.strip().removeprefix(f"{self.fields[0].name}=")
        exact, word = typed.strip(), _SKIN_TONES.sub("", typed).strip().rstrip(".!").casefold()
        if self.kind in (AnswerKind.TEXT, AnswerKind.FORM):
            return "reject" if word == DECLINE.label.casefold() else "answer", None
        for matches in (lambda c: c == exact, lambda c: c.casefold() in (exact.casefold(), word)):
            if len(found := [number for number, choice in enumerate(self.choices) if matches(choice)]) == 1:
                return "answer", found[0]
        for choice, words in (("yes", (*_YES, "true")), ("no", ("n", "👎", "false"))):
            if word in words and choice in self.choices:
                return "answer", self.choices.index(choice)
        return "approve" if word in _YES else "reject" if word in _NO else "answer", None

    def _text(self, given: Given) -> str:
        text = given if isinstance(given, str) else str(next(iter(given.values()), ""))
        if not text.strip():
            raise Invalid(self.hint)
        return str(TEXT_FIELD.parse(text.strip()))

    def _values(self, given: Given) -> dict[str, Any]:
        if not isinstance(given, str):
            texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in given.items()}
        elif len(self.fields) == 1 and not given.startswith(f"{self.fields[0].name}="):
            texts = {self.fields[0].name: given.strip()}
        else:
            texts = self._pairs(given)
        return form_fields.parse_all(self.fields, texts)

    def _pairs(self, typed: str) -> dict[str, str]:
        if len(typed) > form_fields.MAX_VALUE_BYTES:
            raise TooLarge("A typed answer is limited to 16 KiB.")
        try:
            words = shlex.split(typed.translate(str.maketrans("“”", '""')))
            return dict(word.split("=", 1) for word in words)
        except ValueError:
            raise Invalid(f"{self.hint} Put a value with spaces in quotes.") from None


def yes_or_no_among(choices: Sequence[str]) -> str | None:
    """Find a choice that says yes or no. A lone `y` or `n` may be a name."""
    words = {choice.strip().rstrip(".!").casefold(): choice.strip() for choice in choices}
    refused = ("yes", "no", "decline", *("n" if "y" in words else ""))
    return next((choice for word, choice in words.items() if word in refused), None)
