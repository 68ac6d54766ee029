"""Make text fit to show: no secrets, colour codes or control characters."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

MASK = "[secret]"
SHORTEST_SECRET = 4
_BLOCK = 1024 * 1024
_LONGEST_KEY = 16 * 1024

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\x07\x1b\n]*\x07?|[ -/]*[0-~]?)")
# Bidirectional overrides are in here because they can make text read as something else.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]")
_SURROGATES = re.compile("[\ud800-\udfff]")

_PREFIXES = r"xox[a-z]-|xapp-|gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|npm_|hf_|pypi-|tbk_|AKIA|ASIA|AIza"
_TOKEN_SHAPES = re.compile(
    "|".join(
        (
            rf"(?<![A-Za-z0-9])(?:xox[a-z]-|xapp-|(?:{_PREFIXES})(?=[\w-]{{16}}))[\w-]+",
            r"(?<![0-9])[0-9]{5,16}:[\w-]{30,}",  # Telegram
            r"(?<![\w-])[\w-]{23,28}\.[\w-]{6}\.[\w-]{27,}",  # Discord
            r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",  # JSON web token
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
        )
    ),
    re.ASCII,
)
# What stands before these secrets is kept, so that the reader can tell what was masked.
_LABELLED_SECRETS = re.compile(
    "|".join(
        (
            r"(://[^\s/:@]{0,256}:)[^\s/@]{1,256}(?=@)",
            r"(\bbearer )[\w.~+/=-]{16,}",
            r"(\bauthorization: basic )[\w+/=]+",
            r"((?:password|passwd|secret|token|api[_-]?key|access[_-]?key)=[\"']?)(?!\[secret\])[^\s\"'&]{6,}",
            r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+",
        )
    ),
    re.ASCII | re.IGNORECASE,
)
_TOKEN_START = re.compile(
    rf"(?<![A-Za-z0-9])(?:(?:{_PREFIXES}|eyJ|[0-9]{{5,}}:|(?i:bearer) )\S*|[\w-]{{20,}}[\w.-]*|\w+://[^\s/:@]*:[^\s/@]*)\Z"
)


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        # Line by line, because a terminal changes the line ends within a secret.
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._secrets = sorted((line for line in lines if len(line) >= SHORTEST_SECRET), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        text = _SURROGATES.sub("\ufffd", _CONTROLS.sub("", _ESCAPES.sub("", text)))
        if "\r" in text:
            text = "\n".join(map(_last_frame, text.split("\n")))
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        text = _TOKEN_SHAPES.sub(MASK, text)
        return _LABELLED_SECRETS.sub(lambda found: found[found.lastindex or 0] + MASK, text)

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


def _last_frame(line: str) -> str:
    """Of a line that was drawn over and over, keep what a terminal would be left showing."""
    return next((frame for frame in reversed(line.split("\r")) if frame.strip()), "")
