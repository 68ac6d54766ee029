"""Find the error in what an agent printed as it failed."""

import re

from taskbell_client.text import clip

_FRAME = re.compile(r'\s+at \S|\s+File ".*", line \d|\s*\d+: 0x[0-9a-f]+')
# Around a stack, what is indented is source code or the error's properties. Its cause is worth keeping.
_AROUND_A_STACK = re.compile(r"\s(?!\s*\[cause\])|[\^~}\]]+\s*$|Node\.js v\d|-+ Native stack|Traceback \(|\d+: 0x")
_ERROR = re.compile(r"FATAL ERROR|(Uncaught |\[)?[\w.]{0,80}(Error|Exception)\b")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_WIDTH = 500


def cause_in(printed: str) -> str:
    return without_stack(printed) if _has_stack(printed) else "\n".join(_lines(printed)[-3:])


def without_stack(printed: str) -> str:
    """Remove a stack trace, keeping the last error and the lines after the trace."""
    if not _has_stack(printed):
        return printed
    lines = [line.strip() for line in _lines(printed) if not _AROUND_A_STACK.match(line)]
    start = max((number for number, line in enumerate(lines) if _ERROR.match(line)), default=max(0, len(lines) - 3))
    lines = lines[start:]
    return "\n".join(lines[:3] + lines[3:][-2:])


def _has_stack(printed: str) -> bool:
    return any(map(_FRAME.match, _lines(printed)))


def _lines(printed: str) -> list[str]:
    return [clip(line.rstrip(), _WIDTH) for line in _COLOUR.sub("", printed).splitlines() if line.strip()]
