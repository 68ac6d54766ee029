"""Discord's buttons, selects and modals. Each carries its command, so none needs anything remembered."""

import re
from typing import Any

from adapters.contract import MAX_VALUE, Button, Card, Menu, Prompt
from adapters.layout import entry_groups, rows_of
from taskbell_client.text import clip, clip_middle, one_line

Json = dict[str, Any]

_ROW_SIZE = _MAX_ROWS = 5
_ACTION_ROW, _BUTTON, _SELECT, _TEXT_INPUT, _LABEL = 1, 2, 3, 4, 18
_GREY, _RED = 2, 4
_ONE_LINE, _PARAGRAPH = 1, 2
_HANDLE = re.compile(r"tasks:\d+:(.*)", re.DOTALL)


def components(card: Card) -> list[Json]:
    menu = [[_select(card.menu)]] if card.menu and card.menu.choices else []
    rows = [
        [_button(button, number * _ROW_SIZE + column) for column, button in enumerate(row)]
        for number, row in enumerate(_rows(card, _MAX_ROWS - len(menu)))
    ]
    return [{"type": _ACTION_ROW, "components": row} for row in menu + rows]


def modal(prompt: Prompt) -> Json:
    field = {
        "type": _TEXT_INPUT,
        "custom_id": "value",
        "style": _PARAGRAPH if prompt.is_multiline else _ONE_LINE,
        "max_length": MAX_VALUE,
        "placeholder": one_line(prompt.placeholder, 100),
        "value": clip(prompt.initial, MAX_VALUE),
    }
    label = {"type": _LABEL, "label": one_line(prompt.label, 45) or "Answer"}
    if label["label"] != (longer := one_line(prompt.label, 100)) and longer:
        label["description"] = longer
    return {
        "custom_id": _handle(0, prompt.command),
        "title": one_line(prompt.title, 45) or "Taskbell",
        "components": [label | {"component": {name: part for name, part in field.items() if part}}],
    }


def command_of(data: Json) -> str | None:
    """The command of a press, a pick or a filled modal. None if the control is another program's."""
    match = _HANDLE.fullmatch(data.get("custom_id", ""))
    if match and data.get("values"):
        match = _HANDLE.fullmatch(data["values"][0])
    return match[1] if match else None


def value_of(data: Json) -> str | None:
    return next((str(label["component"].get("value") or "") for label in data.get("components", [])), None)


def _handle(number: int, command: str) -> str:
    return f"tasks:{number}:{command}"  # Handles must differ, and commands need not.


def _button(button: Button, number: int) -> Json:
    return {
        "type": _BUTTON,
        "style": _RED if button.danger else _GREY,
        "label": clip_middle(button.label, 80),
        "custom_id": _handle(number, button.command),
    }


def _select(menu: Menu) -> Json:
    return {
        "type": _SELECT,
        "custom_id": _handle(_MAX_ROWS * _ROW_SIZE, ""),
        "placeholder": one_line(menu.placeholder, 150) or "Choose",
        "options": [
            {"label": clip_middle(choice.label, 100), "value": _handle(number, choice.command)}
            for number, choice in enumerate(menu.choices)
        ],
    }


def _rows(card: Card, room: int) -> list[list[Button]]:
    """A row for each entry, and then the card's own. If that is too many, entries share rows, from the bottom up."""
    rows = [row for group in entry_groups(card) for row in rows_of(group, _ROW_SIZE)]
    own = rows_of(list(card.buttons), _ROW_SIZE)
    for lower in reversed(range(1, len(rows))):
        if len(rows + own) > room and len(rows[lower - 1] + rows[lower]) <= _ROW_SIZE:
            rows[lower - 1] += rows.pop(lower)
    if len(rows + own) <= room:
        return rows + own
    packed = rows_of([button for row in rows for button in row], _ROW_SIZE) + own
    return (packed if len(packed) <= room else rows_of([button for row in packed for button in row], _ROW_SIZE))[:room]
