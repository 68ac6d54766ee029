"""Tell from the words in a name, such as `STRIPE_KEY` or `dbPassword`, whether its value is a secret."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache


class SecretKind(Enum):
    PASSWORD = auto()  # Chosen by a person, so it may be short, a word or a number.
    TOKEN = auto()
    KEY = auto()  # The word has everyday meanings too.


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_KINDS = {
    SecretKind.PASSWORD: re.compile(
        r".*(?:password|passwd|passphrase|passcode)s?|(?!(?:by|com|sur|over|ask|multi)pass).*pass|.*pwd|pw"
    ),
    SecretKind.TOKEN: re.compile(
        r".*(?:secret|token|(?:api|access|secret|private|auth|master|app|license)key)|authorization"
    ),
    SecretKind.KEY: re.compile(r"keys?|secrets|tokens|credentials?|creds|auth|pat|cookie|webhook|dsn|salt"),
}
_SECRET_KEYS = word_set("""
    api access secret private auth master app license account signing encryption
""")
_PLAIN_KEYS = word_set("""
    public pub publishable sort cache partition foreign idempotency object hot lookup group row
""")
# With one of these, the value says something about a secret: `MAX_TOKEN`, `PASSWORD_FILE`.
_PLAIN_STARTS = word_set("max min num total has is use no eos bos pad unk sep cls mask")
_PLAIN_ENDS = word_set("""
    file files path dir directory folder home store sock socket name names id ids user username email host port domain
    endpoint server issuer audience region type kind mode method methods provider backend helper command cmd format
    algorithm header prefix field env var length len size count limit ttl timeout expiry expires expiration at seconds
    days policy prompt enabled required stdin version arn ref rate scope scopes
""")
_ADDRESSES = frozenset(("url", "uri"))


def words_in(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def kind_of(name: str) -> SecretKind | None:
    """The kind of secret that a variable of this name holds, or None if it holds none."""
    words = words_in(name)
    if not words or name in ("PWD", "OLDPWD") or words[0] in _PLAIN_STARTS or words[-1] in _PLAIN_ENDS:
        return None
    if words[-1] in _ADDRESSES and not {"secret", "webhook"} & set(words):
        return None
    kinds = set(map(_kind_of_word, ["", *words], words))
    return next((kind for kind in SecretKind if kind in kinds), None)


def _kind_of_word(before: str, word: str) -> SecretKind | None:
    if word in ("key", "keys") and before in _SECRET_KEYS | _PLAIN_KEYS:
        return SecretKind.TOKEN if before in _SECRET_KEYS else None
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(word)), None)
