"""Spell out what a tool call would do, for the person who is asked to allow it."""

import json
from typing import Any

from acp import schema

from bot.agents import diffs
from bot.operations import bounded
from taskbell_client.text import plural

_MOST_PATHS = 10


def paths_of(call: dict[str, Any]) -> str:
    named = list(dict.fromkeys(diffs.shown_path(each.path) for each in (*_edits(call), *call.get("locations", ()))))
    more = [f"and {plural(len(named) - _MOST_PATHS, 'more file')}"] if len(named) > _MOST_PATHS else []
    return "\n".join(named[:_MOST_PATHS] + more)


async def details_of(call: dict[str, Any]) -> str:
    """Describe a tool call by its input, the agent's description and a diff of each file, as far as they are given."""
    edits = [(edit.path, edit.old_text, edit.new_text) for edit in _edits(call)]
    given = _described(call.get("raw_input"), [text for edit in edits for text in edit if text])
    said = [
        part.content.text
        for part in call.get("content", ())
        if isinstance(part, schema.ContentToolCallContent) and isinstance(part.content, schema.TextContentBlock)
        if part.content.text not in given
    ]
    try:
        diff = await bounded.call(diffs.unified, edits) if edits else ""
    except bounded.TooCostly:
        diff = diffs.whole(edits)
    return "\n".join(filter(None, (given, *said, diff)))


def _edits(call: dict[str, Any]) -> list[schema.FileEditToolCallContent]:
    return [part for part in call.get("content", ()) if isinstance(part, schema.FileEditToolCallContent)]


def _described(raw_input: object, in_the_diff: list[str]) -> str:
    if isinstance(raw_input, dict):
        return "\n".join(
            f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
            for name, value in raw_input.items()
            if value not in in_the_diff
        )
    return "" if raw_input is None else str(raw_input)
