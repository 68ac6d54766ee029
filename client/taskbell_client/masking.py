"""The secrets in a process's environment. The service cannot know them, so they are masked before they are sent."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from urllib.parse import quote, unquote

from taskbell_client.lazy_pattern import lazy_pattern
from taskbell_client.secret_names import SecretKind, kind_of, word_set
from taskbell_client.text import clip

MASK = "[secret]"
SHORTEST_SECRET = 4
SHORTEST_GUESSED_SECRET = 8
_SHORTEST_NUMBER = {SecretKind.PASSWORD: 6, SecretKind.TOKEN: 8, SecretKind.KEY: 12}
_TEXT_WIDTH = 8000

_SETTINGS = word_set("""
    disabled required optional external internal keychain undefined anonymous automatic
""")
# Base64 may start with a slash too, but has no dot and has capitals.
_PATH = lazy_pattern(
    r"(?:~|\.\.?)/[\w./-]+|(?:/[a-z0-9_.-]+){2,}/?|(?=.*\.)(?:/[\w.-]+){2,}|[\w./-]+\.(?:pem|key|json|p12|pub|crt|txt)"
)
_URL_PASSWORD = lazy_pattern(r"://[^\s/:@]{0,256}:([^\s/@]{1,256})@")


def secret_values(environment: Mapping[str, str]) -> Iterator[str]:
    """Our own token, the variables that TASKBELL_MASK lists or whose names sound secret, and passwords in URLs."""
    yield environment.get("TASKBELL_TOKEN", "")
    yield from (environment.get(name, "") for name in environment.get("TASKBELL_MASK", "").split())
    for name, value in environment.items():
        if (kind := kind_of(name)) and _could_be_secret(value.strip(), kind):
            yield value
        if "://" in value:
            # A plain word, as in postgres:postgres@db, is masked only inside its URL.
            passwords = map(unquote, _URL_PASSWORD.findall(value))
            yield from (word for word in passwords if len(word) >= SHORTEST_GUESSED_SECRET and not word.isalpha())


def is_path(value: str) -> bool:
    return len(value) <= 256 and _PATH.fullmatch(value) is not None


def spellings(secrets: Iterable[str]) -> list[str]:
    """The texts to mask, longest first: each line of each secret, also as JSON, Python, a shell and a URL quote it."""
    # Line by line, because a terminal and `repr` change the line ends within a secret.
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    found = {spelling for line in lines if len(line) >= SHORTEST_SECRET for spelling in _spellings_of(line)}
    return sorted((text for text in found if text not in MASK), key=lambda text: (-len(text), text))


def masked(text: str) -> str:
    for secret in _secrets_in(_environment()):
        text = text.replace(secret, MASK)
    return text


def clipped(text: object, width: int = _TEXT_WIDTH) -> str:
    """Mask the text, and cut it to the width with a mark. Masked first, since half a secret cannot be recognised."""
    return clip(masked(str(text)), width)


def _could_be_secret(value: str, kind: SecretKind) -> bool:
    """Whether a value can be masked. One such as `true`, `4096` or a path would be masked all over ordinary output."""
    if value.lower() in _SETTINGS or is_path(value):
        return False
    if value.isdigit():
        return len(value) >= _SHORTEST_NUMBER[kind]
    if len(value) >= SHORTEST_GUESSED_SECRET:
        return True
    return kind is not SecretKind.KEY and not value.isalpha() and any(map(str.isalpha, value))


def _spellings_of(line: str) -> tuple[str, ...]:
    in_url = quote(line, safe="", errors="replace")
    return line, json.dumps(line)[1:-1], repr(line)[1:-1], line.replace("'", r"'\''"), in_url


@lru_cache(maxsize=1)
def _secrets_in(environment: tuple[tuple[str, str], ...]) -> list[str]:
    return spellings(secret_values(dict(environment)))


def _environment() -> tuple[tuple[str, str], ...]:
    """Copy the environment. Unlike `os.environ.items()`, this bears another thread removing a variable meanwhile."""
    return tuple((name, os.environ.get(name, "")) for name in os.environ)
