"""Make text fit to show: no secrets, colour codes or control characters."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

MASK = "[secret]"
SHORTEST_SECRET = 4
_SHORTEST_PART = 6
_BLOCK = 256 * 1024
_LONGEST_KEY = 16 * 1024

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\x07\x1b\n]*\x07?|[ -/]*[0-~]?)")
# Bidirectional overrides are in here because they can make text read as something else.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]")
_SURROGATES = re.compile("[\ud800-\udfff]")

_PREFIXES = (
    *("xoxb-", "xoxp-", "xoxa-", "xoxe-", "xapp-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-"),
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "npm_", "hf_", "pypi-", "tbk_", "AKIA", "ASIA", "AIza"),
)


class _Shape:
    """A kind of secret. The pattern's first group, if it has one, is a label that stays."""

    def __init__(self, pattern: str, *hints: str) -> None:
        self._pattern = re.compile(pattern, re.ASCII)
        # Each starts with a literal, which is found many times faster than the pattern can be ruled out.
        self.hints = [re.compile(hint, re.ASCII) for hint in hints]

    def mask(self, text: str, lowered: str) -> str:
        if not any(hint.search(lowered) for hint in self.hints):
            return text
        return self._pattern.sub(lambda found: (found[1] if found.lastindex else "") + MASK, text)


_SHAPES = (
    _Shape(r"(?<![A-Za-z0-9])(?:xox[a-z]|xapp)-[\w-]+", "xox", "xapp-"),
    _Shape(
        rf"(?<![A-Za-z0-9])(?:{'|'.join(_PREFIXES)})(?=[\w-]{{0,40}}[0-9A-Z])[\w-]{{16,}}",
        *(r"_[\w-]{16}", r"-[\w-]{16}", "akia", "asia", "aiza"),
    ),
    _Shape(r"(?<![0-9])[0-9]{5,16}:[\w-]{30,}", r":[\w-]{30}"),  # Telegram
    _Shape(r"(?<![\w-])[\w-]{23,28}\.[\w-]{6}\.[\w-]{27,}", r"\.[\w-]{27}"),  # Discord
    _Shape(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", "eyj"),  # JSON web token
    _Shape(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
        "private key",
    ),
    _Shape(r"(://[^\s/:@]{0,256}:)[^\s/@]{1,256}(?=@)", "://"),
    _Shape(r"(?i)(\bbearer (?=[\w.~+/=-]{16})|\bauthorization: basic )[\w.~+/=-]+", "bearer ", ": basic "),
    _Shape(
        r"(?i)((?:password|passwd|secret|token|api[_-]?key|access[_-]?key)=[\"']?)(?!\[secret\])[^\s\"'&]{6,}",
        *("passw", "secret=", "token=", "key="),
    ),
    _Shape(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+", "hooks"),
)
# In a short text, one search for all the hints is quicker than a search for each.
_ANY_HINT = re.compile("|".join(hint.pattern for shape in _SHAPES for hint in shape.hints), re.ASCII)
_SHORT_TEXT = 256
_TOKEN_START = re.compile(
    rf"(?<![A-Za-z0-9])(?:(?:{'|'.join(_PREFIXES)}|eyJ|[0-9]{{5,}}:|(?i:bearer) )\S*"
    r"|[\w-]{20,}[\w.-]*|\w+://[^\s/:@]*:[^\s/@]*)\Z"
)


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        # Line by line, because a terminal changes the line ends within a secret.
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._secrets = sorted((line for line in lines if len(line) >= SHORTEST_SECRET), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        text = printable(text)
        if "\r" in text:
            text = "\n".join(map(_last_frame, text.split("\n")))
        for secret in self._secrets:
            text = text.replace(secret, MASK)
            if "…" in text:
                text = _mask_at_cuts(text, secret)
        lowered = text.lower()
        if len(text) <= _SHORT_TEXT and not _ANY_HINT.search(lowered):
            return text
        for shape in _SHAPES:
            text = shape.mask(text, lowered)
        return text

    def optional(self, text: str | None) -> str | None:
        return self(text) or None if text else None

    def unfinished(self, text: str) -> str:
        """Scrub text that is still being written, holding back an end that may grow into a secret."""
        finished = text.endswith(("\n", "\r"))
        text = self(text)
        if finished:
            return text
        for secret in self._secrets:
            for length in range(len(secret) - 1, SHORTEST_SECRET - 1, -1):
                if text.endswith(secret[:length]):
                    return text[:-length]
        return text[:-256] + _TOKEN_START.sub("", text[-256:])

    def blocks(self, source: TextIO) -> Iterator[str]:
        """Scrub a file of any size, cutting it only where no secret can lie across the cut."""
        carried = ""
        while block := source.read(_BLOCK):
            text = carried + block
            cut = text.rfind("\n") + 1 or text.rfind("\r") + 1 or text.rfind(" ") + 1
            if (key_start := text.rfind("-----BEGIN", max(0, cut - _LONGEST_KEY))) >= 0:
                cut = min(cut, key_start)
            if cut == 0 and len(text) > 4 * _BLOCK:
                text = self(text)
                cut = max(0, len(text) - _LONGEST_KEY)
            yield self(text[:cut])
            carried = text[cut:]
        yield self(carried)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return _SURROGATES.sub("\ufffd", _CONTROLS.sub("", _ESCAPES.sub("", text)))


def _mask_at_cuts(text: str, secret: str) -> str:
    """A reporter that did not know a secret may have shortened a line in the middle of it."""
    for length in range(len(secret) - 1, _SHORTEST_PART - 1, -1):
        text = text.replace(f"{secret[:length]}…", f"{MASK}…").replace(f"…{secret[-length:]}", f"…{MASK}")
    return text


def _last_frame(line: str) -> str:
    """Of a line that was drawn over and over, keep what a terminal would be left showing."""
    return next((frame for frame in reversed(line.split("\r")) if frame.strip()), "")
