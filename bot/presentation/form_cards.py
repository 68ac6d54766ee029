"""A form as one card: it asks for one value at a time, and then for a confirmation."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.contract import MAX_CHOICES, Button, Card, Menu, Prompt, Tone
from ledger.flows import environment
from ledger.forms.fields import Field
from ledger.forms.records import Form
from taskbell_client.masking import MASK
from taskbell_client.scrubbing import Scrubber
from taskbell_client.text import clip, clip_middle, one_line

_MOST_AS_BUTTONS = 4  # More are a menu.
_VALUES_WIDTH = 2000
_LABEL_WIDTH = 100


def key_of(text: str) -> str:
    """Name a field or a choice in a button. A position would mean another once the settings change."""
    return text if re.fullmatch(r"[A-Za-z0-9_.-]{1,18}", text) else "#" + _digest(text)


def shown_value(field: Field, value: str, scrub: Scrubber) -> str:
    return MASK if field.secret and value else scrub(environment.shown({field.name: value})[field.name])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


@dataclass(frozen=True)
class FormCard:
    form: Form
    title: str
    description: str
    fields: Sequence[Field]
    submit_label: str
    footer: str
    scrub: Scrubber

    @property
    def unfilled(self) -> Field | None:
        return next((field for field in self.fields if self._value(field) is None), None)

    @property
    def seal(self) -> str:
        """A digest of the values as they are shown, so that an outdated card cannot confirm others."""
        return _digest(repr([(field.name, self._shown(field)) for field in self.fields]))

    def next_step(self, problem: str = "", start: int = 0) -> Card:
        return self.for_field(field, problem) if (field := self.unfilled) else self._confirming(problem, start)

    def for_field(self, field: Field, problem: str = "", start: int = 0) -> Card:
        key = key_of(field.name)
        choices = [
            self._button(self.scrub(each), f"pick {key} {key_of(each)}") for each in dict.fromkeys(field.options)
        ]
        menu, buttons = self._offer(f"Choose {field.title}", choices, start, f"ask {key}")
        if not choices:
            buttons.append(self._button(f"Enter {field.title}", f"type {key}"))
        if not field.required and field.default is None:
            buttons.append(self._button("Skip", f"skip {key}"))
        if self._value(field) is not None:
            buttons.append(self._button("Back", "show"))
        question = f"{'Choose' if choices else 'Enter'} {field.title}."
        return self._card(problem, f"{question} {one_line(field.help, 600)}".rstrip(), menu, buttons)

    def prompt(self, field: Field) -> Prompt:
        value = self._value(field) or ""
        return Prompt(
            self.title,
            field.title,
            self._command(f"type {key_of(field.name)}"),
            placeholder=one_line(field.help, 100),
            initial=value if self._shown(field) == value else "",
        )

    def _confirming(self, problem: str, start: int) -> Card:
        changes = [
            self._button(
                f"Change {field.title}",
                f"{'type' if field.required and not field.options else 'ask'} {key_of(field.name)}",
            )
            for field in self.fields
        ]
        menu, buttons = self._offer("Change a value", changes, start, "show")
        return self._card(problem, "", menu, [self._button(self.submit_label, f"submit {self.seal}"), *buttons])

    def _offer(
        self, placeholder: str, choices: list[Button], start: int, step: str
    ) -> tuple[Menu | None, list[Button]]:
        """Offer a few choices as buttons, and many as a menu with a button that turns its pages."""
        if len(choices) <= _MOST_AS_BUTTONS:
            return None, list(choices)
        start = start if start < len(choices) else 0
        more = [self._button("More", f"{step} {start + MAX_CHOICES}")] if len(choices) > MAX_CHOICES else []
        return Menu(placeholder, tuple(choices[start : start + MAX_CHOICES])), more

    def _card(self, problem: str, question: str, menu: Menu | None, buttons: list[Button]) -> Card:
        room = max(20, _VALUES_WIDTH // (len(self.fields) + 1) - 20)
        filled = [field for field in self.fields if self._value(field) is not None]
        values = "\n".join(
            f"{field.title}: {clip_middle(' '.join(self._shown(field).split()), room) or '–'}" for field in filled
        )
        asked = "\n".join(filter(None, (problem and f"⚠️ {clip(self.scrub(problem), 300)}", question)))
        return Card(
            self.title,
            text="\n\n".join(filter(None, (clip(self.description, 300), clip(values, _VALUES_WIDTH), asked))),
            footer=self.footer,
            menu=menu,
            buttons=(*buttons, Button("Cancel", self._command("discard"), danger=True)),
            tone=Tone.WARNING if problem else Tone.NEUTRAL,
        )

    def _value(self, field: Field) -> str | None:
        return self.form.values.get(field.name, field.default)

    def _shown(self, field: Field) -> str:
        return shown_value(field, self._value(field) or "", self.scrub)

    def _button(self, label: str, step: str) -> Button:
        return Button(clip_middle(" ".join(label.split()), _LABEL_WIDTH) or "(empty)", self._command(step))

    def _command(self, step: str) -> str:
        return f"fill {self.form.form_id} {step}"
