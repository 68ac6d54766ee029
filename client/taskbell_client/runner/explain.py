"""Pick the lines that explain a failure from a command's whole output, in one pass and in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from taskbell_client.runner.error_lines import ERROR, GAP, is_frame, is_pass, is_source_code, rate, shorten, suspects

WIDTH = 1000
_WINDOW = 128 * 1024
_OVERLAP = 8 * 1024  # Read again with the next window, so that a line has its neighbours wherever the cut falls.
_SUSPECTS_AT_THE_END = 200
_SUSPECTS_ELSEWHERE = 6
_FINDINGS_KEPT = 100
_FINDINGS_SHOWN = 5
_CAUSE_WIDTH = 360
_CONTEXT_WIDTH = 160
_LAST_LINES = 10
_LINES_AFTER = 6
_LONGEST_TRACEBACK = 200
_LIBRARY = r'-packages/|/lib(?:64)?/python\d|"<frozen '
_NEAR_THE_END = 4000
_ROUTINE = 5  # Work that printed the same error this often went on after it.


class _Line(NamedTuple):
    start: int
    end: int  # Where the next line that is not blank starts.
    text: str


class _Finding(NamedTuple):
    rating: int
    line: _Line
    context: list[_Line]  # The most telling first.
    times: int


def explain(blocks: Iterable[str]) -> str:
    """The lines that best explain a failure, in their order and within `WIDTH`, with `…` for what is left out.

    `blocks` is the masked output, cut anywhere.
    """
    findings: dict[str, _Finding] = {}
    window = _Window("", 0)
    for window, is_last in _windows(blocks):
        window.search(findings, _SUSPECTS_AT_THE_END if is_last else _SUSPECTS_ELSEWHERE)
        if len(findings) > _FINDINGS_KEPT:
            findings = {_shape(each.line.text): each for each in _ranked(findings, window.end)[:_FINDINGS_KEPT]}
    last = [line for line in islice(window.before(window.end), 100) if _says_something(line.text)][:_LAST_LINES]
    ranked = _ranked(findings, window.end)
    best = [each for each in ranked if each.rating >= ranked[0].rating - 2][:_FINDINGS_SHOWN]
    is_clear = bool(best) and best[0].rating >= ERROR

    excerpt = _Excerpt(window.end)
    excerpt.add([each.line for each in best[:1]], _CAUSE_WIDTH)
    excerpt.add(last[:1], _CONTEXT_WIDTH if is_clear else _CAUSE_WIDTH)
    excerpt.add([each.line for each in best[1:2]], _CAUSE_WIDTH)
    for each in filter(excerpt.has, best[:2]):
        excerpt.add(each.context[:2], _CONTEXT_WIDTH)
    excerpt.add(last[1:2], _CONTEXT_WIDTH)
    excerpt.add([each.line for each in best[2:]], _CAUSE_WIDTH)
    for each in filter(excerpt.has, best):
        excerpt.add(each.context, _CONTEXT_WIDTH)
    excerpt.add(last[: 3 if is_clear else None], _CONTEXT_WIDTH)
    if not last:
        excerpt.add(islice(window.before(window.end), _LAST_LINES), _CONTEXT_WIDTH)
    return excerpt.text()


class _Window:
    """Whole lines of the output, which start at `offset` in it."""

    def __init__(self, text: str, offset: int) -> None:
        self._text = text
        self._offset = offset
        self.end = offset + len(text)

    def search(self, findings: dict[str, _Finding], most: int) -> None:
        """Add the lines that may explain a failure. Of lines that differ only in their numbers, the last is kept."""
        for start in sorted({self._text.rfind("\n", 0, at) + 1 for at in suspects(self._text, most)}):
            line = self._line(start)
            line = line._replace(text=shorten(line.text, WIDTH))
            earlier = findings.get(shape := _shape(line.text))
            if earlier and earlier.line.start > line.start:
                continue
            before, after = list(islice(self.before(line.start), 1)), list(islice(self._after(line), _LINES_AFTER))
            # Python prints the frames before the error, and most other languages after it.
            python_frame = _python_frame(self.before(line.start)) if not line.text[:1].isspace() else []
            heads_stack = bool(after and is_frame(after[0].text) and not after[0].text.lstrip().startswith("File "))
            if rating := rate(line.text, bool(python_frame) or heads_stack):
                context = python_frame + _continuation(line, after) + ([] if python_frame else _heading(line, before))
                context = [each._replace(text=shorten(each.text, _CONTEXT_WIDTH)) for each in context]
                times = earlier.times + (earlier.line.start < line.start) if earlier else 1
                if earlier and earlier.line.start == line.start and len(earlier.context) > len(context):
                    continue
                findings[shape] = _Finding(rating, line, context, times)

    def before(self, position: int) -> Iterator[_Line]:
        """The lines before a position in the output, nearest first."""
        end = position - self._offset
        while end > 0:
            end = self._text.rfind("\n", 0, end - 1) + 1
            yield self._line(end)

    def _after(self, line: _Line) -> Iterator[_Line]:
        while line.end < self.end:
            line = self._line(line.end - self._offset)
            yield line

    def _line(self, start: int) -> _Line:
        end = self._text.index("\n", start) + 1
        return _Line(self._offset + start, self._offset + end, self._text[start:end].rstrip())


class _Excerpt:
    """The lines chosen so far. One that no longer fits is passed over."""

    def __init__(self, end: int) -> None:
        self._end = end
        self._lines: dict[int, _Line] = {}

    def add(self, lines: Iterable[_Line], width: int) -> None:
        for line in lines:
            if line.start not in self._lines:
                # Rules and padding would take the room of words.
                text = re.sub(r"(?<=\S)([ =_*~#-])\1{7,200}", r"\1\1\1", line.text)
                self._lines[line.start] = line._replace(text=shorten(text, width))
                if len(self.text().encode("utf-16-le", "replace")) > 2 * WIDTH:
                    del self._lines[line.start]

    def has(self, finding: _Finding) -> bool:
        return finding.line.start in self._lines

    def text(self) -> str:
        shown, position = [], 0
        for line in sorted(self._lines.values()):
            shown += [GAP, line.text] if line.start > position else [line.text]
            position = line.end
        return "\n".join([*shown, GAP] if position < self._end else shown)


def _windows(blocks: Iterable[str]) -> Iterator[tuple[_Window, bool]]:
    """Yield the output in overlapping windows without its blank lines, each with whether it is the last."""
    overlap, unread, offset = "", "", 0
    for block in blocks:
        for start in range(0, len(block), _WINDOW):
            if len(unread) >= _WINDOW:
                lines, newline, unread = unread.rpartition("\n")
                if len(unread) >= _WINDOW:
                    unread = shorten(unread[:-_OVERLAP], WIDTH) + unread[-_OVERLAP:]
                if newline:
                    text = overlap + _without_blank_lines(lines)
                    yield _Window(text, offset), False
                    cut = text.rfind("\n", 0, max(0, len(text) - _OVERLAP)) + 1
                    overlap, offset = text[cut:], offset + cut
            unread += block[start : start + _WINDOW]
    yield _Window(overlap + _without_blank_lines(unread), offset), True


def _without_blank_lines(lines: str) -> str:
    return re.sub(r"\n\s*\n", "\n", f"\n{lines}\n")[1:]


def _ranked(findings: dict[str, _Finding], end: int) -> list[_Finding]:
    """The best first. Among equals the last and the first lead, since a cause is seldom between its effects."""

    def worth(finding: _Finding) -> int:
        return finding.rating + (end - finding.line.end < _NEAR_THE_END) - 2 * (finding.times >= _ROUTINE)

    in_order = sorted(findings.values(), key=lambda finding: finding.line.start)
    ranked = []
    for level in sorted(set(map(worth, in_order)), reverse=True):
        equals = [finding for finding in in_order if worth(finding) == level]
        ranked += [equals.pop(), *equals]
    return ranked


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)


def _says_something(text: str) -> bool:
    return not (is_frame(text) or is_source_code(text)) and bool(re.search(r"\w", text))


def _indent(line: _Line) -> int:
    return len(line.text) - len(line.text.lstrip())


def _python_frame(before: Iterator[_Line]) -> list[_Line]:
    """The file and the code of a frame, if a Python traceback ends here: its last outside a library, or its last."""
    last: list[_Line] = []
    code: list[_Line] = []
    for line in islice(before, _LONGEST_TRACEBACK):
        if line.text.startswith('  File "'):
            if not re.search(_LIBRARY, line.text[:400]):
                return [line, *code[-1:]]
            last, code = last or [line, *code[-1:]], []
        elif _indent(line) < 4 or len(code) >= _LINES_AFTER:
            break
        else:
            code.append(line)
    return last


def _continuation(line: _Line, after: list[_Line]) -> list[_Line]:
    """The lines that go on with a message, as far as its first frame: those in its box, or indented under it."""
    if line.text.startswith("│"):
        return [each for each in takewhile(lambda each: each.text.startswith("│"), after) if _says_something(each.text)]
    kept = []
    for each, following in zip(after, [*after[1:], line]):
        is_announced = each is after[0] and line.text.endswith(":")
        is_subheading = _indent(each) == _indent(line) < _indent(following) and not following.text.startswith("  File")
        if _indent(each) <= _indent(line) and not (is_announced or is_subheading):
            break
        if re.search(r"\w", each.text) and not is_pass(each.text):
            kept.append(each)
        if is_frame(each.text):
            break
    return kept


def _heading(line: _Line, before: list[_Line]) -> list[_Line]:
    """The line before, which often says what was being done, unless it is more of the same."""
    return [each for each in before[:1] if _says_something(each.text) and each.text[:8] != line.text[:8]]
