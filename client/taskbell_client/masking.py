"""The secrets in a process's environment. The service cannot know them, so they are masked before they are sent."""

import os
import re
from collections.abc import Iterator, Mapping

SHORTEST_GUESSED_SECRET = 8
_SECRET_VARIABLE = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|(API|ACCESS|SECRET|PRIVATE)_?KEY)$")
_SHORTEST_LINE = 4
_MASK = "[secret]"
_TEXT_WIDTH = 8000


def secret_values(environment: Mapping[str, str]) -> Iterator[str]:
    """Our own token, and the variables whose names say that they are secret."""
    yield environment.get("TASKBELL_TOKEN", "")
    for name, value in environment.items():
        if len(value) >= SHORTEST_GUESSED_SECRET and _SECRET_VARIABLE.search(name.upper()):
            yield value


def masked(text: str) -> str:
    # Line by line, because `repr` changes the line ends within a secret.
    lines = {line.strip() for secret in secret_values(_environment()) for line in secret.splitlines()}
    for line in sorted(lines, key=len, reverse=True):
        if len(line) >= _SHORTEST_LINE:
            text = text.replace(line, _MASK)
    return text


def clipped(text: object) -> str:
    """Masked first, since half a secret cannot be recognised."""
    return masked(str(text))[:_TEXT_WIDTH]


def _environment() -> dict[str, str]:
    """Unlike `os.environ.items()`, this bears another thread removing a variable meanwhile."""
    return {name: os.environ.get(name, "") for name in os.environ}
