"""Find the lines of output that may explain a failure, rate them, and shorten the long ones.

Patterns are kept as text, and `re` compiles each when it is first used.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from taskbell_client.text import lower_ascii

GAP = "…"
ERROR = 4  # The least rating of a line that calls itself an error.

_LABELS = ("error", "exception", "fatal", "panic", "critical", "severe", "err!", "not ok")
_FAILURES = ("fail", "abort")
_CAUSES = (
    *("no such", "not found", "not exist", "cannot", "can't", "could not", "couldn't", "unable to", "denied"),
    *("refused", "rejected", "timed out", "undefined", "invalid", "missing", "no space", "out of memory"),
    *("segmentation fault", "killed", "exceeded", "unreachable", "violat", "conflict", "unexpected"),
    *("unbound variable", "not set", "not permitted", "read-only file", "already exists", "already in use", "corrupt"),
    *("too many", "reset by peer", "unauthorized", "forbidden", "unrecognized", "unknown ", " bad ", "mismatch"),
)
# Rules out a word that is part of a name (`error.c`, `test_error_page`), or that counts none (`errors=0`).
_MEANT = r"""(?!\w{0,12}(?:[_/-]|\.\w|["']? ?[:=] ?(?:0\b|null|none|false|""|\[\])))"""
_FRAME = (
    r"\s+(?:at \S|from \S+:\d|File \".*\", line \d|\.\.\. \d+ (?:more|common)"
    r"|#?\d+:? +0x[0-9a-f]+|.* called at .* line \d)|(?i:stack trace(?:back)?:)"
)
# Each starts with a literal, which is found many times faster than a choice of words. It ends in the line to rate.
_HINTS = (
    *(word + _MEANT for word in (*_LABELS, *_FAILURES)),
    *_CAUSES,
    r"\n(?:e   |e: |[ef]\d{4} )",
    "  ● ",
    r'"level": ?[56]0',
    r'err(?:": ?|=)"[^"]',
    r'\n  file "[^\n]*\n(?:    [^\n]*\n){0,6}\S',
)
_STACK = r"\n(?:[ \t]+(?:at |from |[^\n ]+ called at )|stack trace)[^\n]*(?:\n[ \t][^\n]*){0,200}"

_LABEL = (
    r"(?<![\w./-])(?:[\w.$]*[a-z](?:Error|Exception)(?: \[\w+\])?(?::|$)"
    r"|(?:ERROR|FATAL|CRITICAL|SEVERE|PANIC|FAIL)\b(?!=0)"
    r"|(?i:(?:error|fatal|panic|exception)(?: ?\[?[A-Z]*\d+\]?)?[:\]]"
    r"|panicked|caused by|segmentation fault|out of memory))"
    r"|^E   |^\s*not ok |^FAILED |(?i:(?:level|levelname|severity)\"?[:=] ?\"?(?:err|fatal|crit|panic))"
    r"|^[EF]\d{4} \d\d:|^E: |^  ● (?!Console)|\"level\": ?[56]0\b"
)
_HARMLESS = (
    r"(?i)^.{0,80}?(?<![\w-])(?:warn(?:ing)?|note|notice|info|debug|hint|help)(?:[:\]]| +[\[-])"
    r"|(?:level|levelname|severity)\"?[:=] ?\"?(?:warn|info|debug|trace)|(?-i:\b(?:WARN|WARNING|INFO|DEBUG|PASSED)\b)"
    r"|\.\.\. ok$|^\s*(?:ok|✓|✔) |\b(?:retrying|ignoring|ignored\b(?!=))"
)
# Under quoted code, a margin with no number holds its marks. With words right after it, it is an exception group's.
_SOURCE_CODE = r"[\s>]*\d+ +\|(?: |$)|\s+\| \W|\s+(?:raise|throw|except|catch|return|def|if)\b"
_CONSEQUENCE = (
    r"(?i)exit(?:ed with)? (?:code|status)|\d+ exit status|\*\*\* \[|not remade|previous errors?"
    r"|(?:more|full) (?:information|log)|complete log|re-?run |above exception|\[help \d|^\W*(?:\w+: )?fail\W*$"
)
# The fields of a structured line that say what went wrong, with the most telling first.
_FIELDS = (
    *("level", "levelname", "severity", "stderr", "error", "err", "exception", "exc_info"),
    *("message", "msg", "event", "reason", "detail", "stack"),
)
_FIELD = r'(?<![\w-])"?(?:\w+[._])?(' + "|".join(_FIELDS) + r')"?(?:: ?|=)"(?!")[^"\\]*(?:\\.[^"\\]*)*"?'
_ERROR_FIELD = r'\b(?:stderr|error|err|exception)"?(?:": ?|=)"[^"]'
_TELLS_APART = 32
_LINE_START = 60
_SHORTEST_FIELD = 40


def suspects(text: str, most: int) -> Iterator[int]:
    """Yield positions in lines that are worth rating: for each hint, its first, last and rarest `most`."""
    lowered = lower_ascii(text)
    for hint in _HINTS:
        positions = [found.end() - 1 for found in re.finditer(hint, lowered)]
        yield from _ends(positions, most)
        if len(positions) > 2 * most:
            yield from _rarest(lowered, positions, most)
    yield from _ends([found.start() - 1 for found in re.finditer(_STACK, lowered) if found.start()], most)


def is_frame(line: str) -> bool:
    """Whether the line is a frame of a stack trace."""
    return bool(re.match(_FRAME, line[:400]))


def is_source_code(line: str) -> bool:
    """Whether the line is code that a compiler or a traceback quotes."""
    return bool(re.match(_SOURCE_CODE, line[:400]))


def is_pass(line: str) -> bool:
    """Whether the line is that of a test that passed."""
    return line.lstrip().startswith(("✓", "✔"))


def rate(line: str, is_beside_stack: bool) -> int:
    """How well a line explains a failure, from 0 (not at all) to 6."""
    if is_frame(line) or is_source_code(line):
        return 0
    lowered = line.lower()
    label, harmless = re.search(_LABEL, line), re.search(_HARMLESS, line)
    if harmless and not (label and label.start() < harmless.end()):
        return 0
    names_cause = any(cause in lowered for cause in _CAUSES) or bool(re.search(_ERROR_FIELD, line))
    if label or is_beside_stack:
        if len(line) < 200 and re.search(_CONSEQUENCE, line) and not names_cause:
            return 1
        return ERROR + (names_cause or is_beside_stack) + lowered.startswith("caused by")
    says_failed = re.search(rf"(?<![\w./-])(?<!\b0 )(?<!no )(?:{'|'.join(_LABELS + _FAILURES)}){_MEANT}", lowered)
    return 2 * names_cause + bool(says_failed)


def shorten(line: str, limit: int) -> str:
    """Cut a line to `limit` characters, keeping its start and the parts that say what went wrong."""
    if len(line) <= limit:
        return line
    fields = {found[1]: found for found in re.finditer(_FIELD, line)} if '"' in line else {}
    if not fields:
        return _shorten_prose(line, limit)
    start = line[: min(_LINE_START, limit // 4, *(found.start() for found in fields.values()))]
    room = limit - len(start) - 1
    kept: list[tuple[int, str]] = []
    for name in sorted(fields, key=_FIELDS.index):
        if room > _SHORTEST_FIELD:
            is_last = len(kept) == len(fields) - 1
            field = _shorten_prose(fields[name][0], room - 1 if is_last else room * 3 // 4)
            kept.append((fields[name].start(), field))
            room -= len(field) + 1
    return GAP.join([start, *(field for _, field in sorted(kept)), ""])


def _shorten_prose(line: str, limit: int) -> str:
    if len(line) <= limit:
        return line
    start, lowered = limit // 3, lower_ascii(line)
    rest = limit - start - 2
    at = max(map(lowered.rfind, _LABELS))
    if at < start:
        at = max(map(lowered.rfind, _CAUSES + _FAILURES))
    at -= rest // 4
    if 0 < at <= start:
        return line[: limit - 1] + GAP
    if start < at < len(line) - rest:
        return line[:start] + GAP + line[at : at + rest] + GAP
    return line[: limit // 2] + GAP + line[-((limit - 1) // 2) :]


def _rarest(text: str, positions: list[int], most: int) -> list[int]:
    """The positions that are followed by the least usual words, whatever their numbers."""
    following = "\0".join([text[at : at + _TELLS_APART].replace("\0", "") for at in positions])
    kinds = re.sub(r"[\d\n][^\0]*", "", following).split("\0")
    counts, last = Counter(kinds), {kind: positions[index] for index, kind in enumerate(kinds)}
    return [last[kind] for kind in sorted(last, key=counts.__getitem__)[:most]]


def _ends(positions: list[int], most: int) -> list[int]:
    return positions if len(positions) <= 2 * most else positions[:most] + positions[-most:]
