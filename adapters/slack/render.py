"""Cards as Block Kit. Text goes into rich text elements, because mrkdwn has no escape for its own markup."""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from adapters.contract import MAX_VALUE, Button, Card, Entry, Menu, Prompt
from adapters.layout import EMOJI_CODE, INVISIBLE, dotted, entry_buttons, fitted, headline, stacked
from adapters.slack.rich_text import block_of, inert
from taskbell_client.text import clip, clip_middle, one_line, width

Json = dict[str, Any]

USUAL_COMMAND = "/tasks"
ACTION_PREFIX = "tasks-"
PROMPT_ID = "tasks-prompt"
_MAX_BLOCKS_JSON = 12_000  # Slack refuses at about 13,000, a limit that it does not publish.
_MAX_TEXT_OBJECT = 3000
_MAX_LABEL = 75
_MAX_CAPTION = 700  # Five times as long once escaped, it is still one message.

_MRKDWN = re.compile(rf"[*~`]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|{EMOJI_CODE}|(?<!\w)[@#]\w|://|www\.|^>", re.MULTILINE)


def message(card: Card, thread: str | None, command: str = USUAL_COMMAND) -> Json:
    """The `text` and `blocks` of a card that is shown in `thread`, by an app whose slash command is `command`."""
    texts = stacked(card.text, card.footer, *(entry.note for entry in card.entries))
    if command != USUAL_COMMAND and re.search(rf"(?<!\S){USUAL_COMMAND}\b", texts):
        # Not replaced in the text, which may be a user's.
        card = replace(card, footer=dotted(card.footer, f"Here, type {command} in place of {USUAL_COMMAND}"))

    def render(card: Card) -> Json:
        return {"text": _notification(card), "blocks": _blocks(card, thread)}

    def fits(rendered: Json) -> bool:
        footers = [block["elements"][0]["text"] for block in rendered["blocks"] if block["type"] == "context"]
        size = width(json.dumps(rendered["blocks"], ensure_ascii=False))
        return size <= _MAX_BLOCKS_JSON and all(width(footer) <= _MAX_TEXT_OBJECT for footer in footers)

    return fitted(card, render, fits)


def caption(text: str) -> str:
    """Render a file's comment. That is always mrkdwn, so text that could form markup is set as code."""
    text = clip_middle(text, _MAX_CAPTION)
    escaped = html.escape(text, quote=False)
    return f"```{escaped.replace('`', f'{INVISIBLE}`{INVISIBLE}')}```" if _MRKDWN.search(text) else escaped


def modal(prompt: Prompt, metadata: str) -> Json:
    """Render a prompt. Slack hands `metadata` back with what was typed."""
    field = {
        "type": "plain_text_input",
        "action_id": "value",
        "multiline": prompt.is_multiline,
        "max_length": MAX_VALUE,
        "focus_on_load": True,
        "placeholder": prompt.placeholder.strip() and _plain_text(one_line(prompt.placeholder, 120)),
        "initial_value": clip(prompt.initial, MAX_VALUE),
    }
    title = one_line(prompt.title, 22) or "Taskbell"
    whole_title = one_line(prompt.title, 1000)
    blocks = [_rich_text(rich_text_section=[_text(whole_title, "bold")])] if whole_title not in ("", title) else []
    label = _plain_text(one_line(prompt.label, 1000) or "Answer")
    element = {name: part for name, part in field.items() if part}
    return {
        "type": "modal",
        "callback_id": PROMPT_ID,
        "private_metadata": metadata,
        "title": {"type": "plain_text", "text": title, "emoji": False},
        "submit": _plain_text("OK"),
        "blocks": [*blocks, {"type": "input", "block_id": "value", "label": label, "element": element}],
    }


def read_button(value: str) -> tuple[str | None, str]:
    """Read the thread and the command. A press on an ephemeral message does not reliably name its thread."""
    thread, _, command = value.partition("|")
    return thread or None, command


def _notification(card: Card) -> str:
    line = headline(card) or headline(Card(title=card.entries[0].title, ref=card.entries[0].ref))
    line = re.sub(rf"{EMOJI_CODE}|@(?=here|channel|everyone)", rf"\g<0>{INVISIBLE}", html.escape(line, quote=False))
    return "".join(f"<@{user}> " for user in card.mentions) + line


def _blocks(card: Card, thread: str | None) -> list[Json]:
    mention = [part for user in card.mentions for part in ({"type": "user", "user_id": user}, _text(" "))]
    blocks = [
        _rich_text(rich_text_section=mention + _lines(Entry(card.title, card.ref, card.facts, card.text))),
        block_of(card.body),
        _rich_text(rich_text_preformatted=[_text(card.output)] if card.output else []),
    ]
    for number, entry in enumerate(card.entries):
        buttons = _actions(
            f"{'entry' if entry.tag is None else 'tagged'}-{number}", entry_buttons(entry, beside_it=True), thread
        )
        blocks += [_rich_text(rich_text_section=_lines(entry)), buttons]
    blocks.append({"type": "context", "elements": [_plain_text(card.footer)] if card.footer else []})
    if card.menu and card.menu.choices:
        blocks.append({"type": "actions", "block_id": "menu", "elements": [_select(card.menu, thread)]})
    blocks.append(_actions("card", card.buttons, thread))
    return [block for block in blocks if block["elements"]]


def _lines(entry: Entry) -> list[Json]:
    """The title in bold, the ref as code with the facts beside it, and the note."""
    rest = stacked(dotted(entry.ref, entry.facts), entry.note).removeprefix(entry.ref)
    line_break = "\n" if entry.title and (entry.ref or rest) else ""
    elements = [_text(entry.title, "bold"), _text(line_break), _text(entry.ref, "code"), _text(rest)]
    return [element for element in elements if element["text"]]


def _rich_text(**parts: list[Json]) -> Json:
    elements = [{"type": kind, "elements": inner} for kind, inner in parts.items() if inner]
    return {"type": "rich_text", "elements": elements}


def _text(text: str, style: str | None = None) -> Json:
    return {"type": "text", "text": inert(text)} | ({"style": {style: True}} if style else {})


def _plain_text(text: str) -> Json:
    return {"type": "plain_text", "text": inert(text), "emoji": False}


def _label(button: Button) -> Json:
    added = min(button.label.count("<"), _MAX_LABEL // 2 + 1)  # By `inert`, at most.
    return _plain_text(clip_middle(button.label, _MAX_LABEL - added))


def _actions(block_id: str, buttons: Sequence[Button], thread: str | None) -> Json:
    elements = [
        {
            "type": "button",
            "action_id": f"{ACTION_PREFIX}{block_id}-{number}",
            "text": _label(button),
            "value": f"{thread or ''}|{button.command}",
        }
        | ({"style": "danger"} if button.danger else {})
        for number, button in enumerate(buttons)
    ]
    return {"type": "actions", "block_id": block_id, "elements": elements}


def _select(menu: Menu, thread: str | None) -> Json:
    return {
        "type": "static_select",
        "action_id": f"{ACTION_PREFIX}menu",
        "placeholder": _plain_text(one_line(menu.placeholder, 120) or "Choose"),
        "options": [{"text": _label(choice), "value": f"{thread or ''}|{choice.command}"} for choice in menu.choices],
    }
