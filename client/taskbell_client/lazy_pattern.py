"""Regular expressions that are compiled at their first use. Compiling them all would slow every command's start."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def lazy_pattern(pattern: str, flags: int = 0) -> "re.Pattern[str]":
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))
