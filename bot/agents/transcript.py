"""What an agent shows of one prompt: its visible text and its progress. Thoughts and tool output are never kept."""

import re
from typing import Any

from acp import schema

from ledger.tasks.transitions import Progress
from taskbell_client.text import one_line

_MARKS = "[*_`]{0,3}"
# Each counts only as a word by itself, and NO_REPLY only at either end, since it may also be what the text is about.
_ALL_IS_WELL = re.compile(rf"(?<!\S){_MARKS}HEARTBEAT_OK{_MARKS}[.!,]?(?!\S)")
_NO_REPLY = re.compile(rf"\A{_MARKS}NO_REPLY{_MARKS}\.?(?!\S)|(?<!\S){_MARKS}NO_REPLY{_MARKS}\.?\Z")
_REMARK_AND_VERDICT = re.compile(rf"(?s).{{0,300}}(?:[.!]\s|\n)\s*{_MARKS}HEARTBEAT_OK{_MARKS}[.!]?")
_OF_A_CALL = ("title", "kind", "raw_input", "content", "locations")
_MAX_TEXT = 1024 * 1024
_LOG_LINES = 200


class Transcript:
    def __init__(self) -> None:
        self.progress = Progress()
        self._text = ""
        self.is_cut = False  # The last text was longer than the limit.
        self._is_interrupted = False
        self._message_id: str | None = None
        self._calls: dict[str, dict[str, Any]] = {}
        self._log: list[str] = []

    def add(self, update: object) -> None:
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            is_new_message = self._is_interrupted or update.message_id not in (None, self._message_id)
            if is_new_message and update.content.text.strip():
                self._text, self._is_interrupted, self._message_id = "", False, update.message_id
            elif is_new_message:
                return
            room = _MAX_TEXT - len(self._text)
            self.is_cut = len(update.content.text) > room or (self.is_cut and not room)
            self._text += update.content.text[:room]
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._is_interrupted |= isinstance(update, schema.ToolCallStart)
            # Some agents put a tool's output into the title of its last update.
            if update.status not in ("completed", "failed") or isinstance(update, schema.ToolCallStart):
                self._show(self.call(update).get("title", "a tool"), self.progress.percent)
            if update.status in ("completed", "failed"):
                self._calls.pop(update.tool_call_id, None)
        elif isinstance(update, schema.AgentPlanUpdate) and update.entries:
            left = [entry for entry in update.entries if entry.status != "completed"]
            now = min(left, key=lambda entry: entry.status != "in_progress").content if left else "The plan is done"
            self._show(now, 100 * (len(update.entries) - len(left)) // len(update.entries))

    def call(self, update: schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate) -> dict[str, Any]:
        """Return all that is known of a tool call. An update may leave out what has not changed."""
        known = self._calls.setdefault(update.tool_call_id, {})
        known |= {name: value for name in _OF_A_CALL if (value := getattr(update, name))}
        return known

    @property
    def is_all_clear(self) -> bool:
        """Whether the answer is a short remark that ends with the all-clear token, and so should not be posted."""
        return bool(_REMARK_AND_VERDICT.fullmatch(self.exact))

    @property
    def exact(self) -> str:
        """The last text as it was written, for a step that reads it."""
        return self._text.strip()

    @property
    def answer(self) -> str:
        """The last visible text. Text from before a tool call is left out."""
        return visible(self._text)

    def _show(self, text: str, percent: int | None) -> None:
        if text != self.progress.text:
            self._log = [*self._log[-_LOG_LINES:], one_line(text, 2000)]
        self.progress = Progress(text, percent, "\n".join(self._log)[-8000:] + "\n")


def visible(text: str) -> str:
    return _NO_REPLY.sub("", _ALL_IS_WELL.sub("", text).strip()).strip()
