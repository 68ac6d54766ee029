"""Make text fit to show: no secrets, colour codes or control characters."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from taskbell_client import labelled_secrets
from taskbell_client.lazy_pattern import lazy_pattern
from taskbell_client.masking import MASK, SHORTEST_GUESSED_SECRET, SHORTEST_SECRET, spellings
from taskbell_client.text import lower_ascii

_SHORTEST_PART = 6
_BLOCK = 256 * 1024
_LONGEST_KEY = 16 * 1024
_AROUND_CUT = 1024
_SHORT_TEXT = 256
_MOST_CLEAN_TEXTS = 4096

_ESCAPES = lazy_pattern(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\x07\x1b\n]*\x07?|[ -/]*[0-~]?)")
# Bidirectional overrides are in here because they can make text read as something else.
CONTROLS = lazy_pattern("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]")
_SURROGATES = lazy_pattern("[\ud800-\udfff]")
_WORD_START = r"(?m)(?:(?<![\w-])|(?<=^-))"  # A diff puts a dash before a removed line.

_PREFIXES = (
    *("xoxb-", "xoxp-", "xoxa-", "xoxe-", "xapp-", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-"),
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "npm_", "hf_", "pypi-", "tbk_", "AKIA", "ASIA", "AIza"),
)


class _Shape:
    """A kind of secret. The pattern's first group, if it has one, is a label that stays."""

    def __init__(self, pattern: str, *hints: str) -> None:
        self._pattern = lazy_pattern(pattern, re.ASCII)
        # Each starts with a literal, which is found many times faster than the pattern can be ruled out.
        self.hints = [(hint.partition("[")[0].replace("\\", ""), lazy_pattern(hint, re.ASCII)) for hint in hints]

    def mask(self, text: str, lowered: str) -> str:
        if not _is_hinted(lowered, self.hints):
            return text
        return self._pattern.sub(self._masked, text)

    def _masked(self, found: re.Match[str]) -> str:
        return (found[1] if found.lastindex else "") + MASK


class _PrivateKey(_Shape):
    """A key in PEM form. In a diff, a log or source code its lines have text around them, which stays."""

    _LABEL = "[A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    # A run of base64. The group is set for the last one before the END line, which may be short.
    _PIECE = lazy_pattern(r"[A-Za-z0-9/][A-Za-z0-9+/=]*(?=((?:\\n|[^\w\n]){0,8}(?:\n.{0,80}?)?-----END )|)", re.ASCII)
    _END = lazy_pattern(r"(?:(?<=PRIVATE KEY-----)|(?<=PRIVATE KEY BLOCK-----))")
    _SHORTEST_LINE = 40
    _TAIL = 4096

    def __init__(self) -> None:
        end = f"-----END {self._LABEL}"
        broken_up = rf"((?:(?!-----(?:BEGIN|END) )[\s\S]){{0,{_LONGEST_KEY}}}(?:{end})?)"
        super().__init__(rf"-----BEGIN {self._LABEL}[A-Za-z0-9+/=\s\\]*(?:{end}|{broken_up})", "private key")

    def mask(self, text: str, lowered: str) -> str:
        if "private key" not in lowered:
            return text
        # A diff's context or a log's tail may have a key's end without its start.
        *parts, rest = self._END.split(super().mask(text, lowered))
        return "".join(part[: -self._TAIL] + self._masked_lines(part[-self._TAIL :]) for part in parts) + rest

    def _masked(self, found: re.Match[str]) -> str:
        return MASK + self._masked_lines(found[1] or "")

    def _masked_lines(self, text: str) -> str:
        return self._PIECE.sub(lambda found: MASK if self._is_of_a_key(found[0], bool(found[1])) else found[0], text)

    def _is_of_a_key(self, piece: str, is_last: bool) -> bool:
        has_both_cases = piece not in (piece.lower(), piece.upper())
        is_padded = len(piece) % 4 == 0 and piece.endswith("=")
        return has_both_cases and (is_last or is_padded or len(piece) >= self._SHORTEST_LINE)


class _KeyInDiff(_Shape):
    """The middle of a private key in a diff.

    It has neither its BEGIN nor its END line, so it is known by its lines' form.
    """

    _HUNK = lazy_pattern(r"(?m)^@@")

    def __init__(self) -> None:
        public = r"-----BEGIN [A-Z0-9 ]{1,40}-----(?:\n[ +-][ \t]*[A-Za-z0-9+/=]+$)*"  # Private ones are masked by now.
        before = r"""^(?:[ +-]|@@ [-+\d, ]{1,60}@@ )[ \t"']{0,80}"""
        # PEM has 64 characters to a line and OpenSSH 70, and the last line is often padded.
        line = r"[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?|[A-Za-z0-9+/]{16,69}={1,2}"
        super().__init__(rf"""(?m){public}|({before})({line})(?=(?:\\n)?["',;+ \\]{{0,8}}$)""", "@@")

    def mask(self, text: str, lowered: str) -> str:
        if "@@" not in lowered or not (hunk := self._HUNK.search(text)):
            return text
        return text[: hunk.start()] + self._pattern.sub(self._masked, text[hunk.start() :])

    def _masked(self, found: re.Match[str]) -> str:
        line = found[2] or ""
        return found[0] if line in (line.lower(), line.upper()) else found[1] + MASK


_SHAPES = (
    _Shape(r"(?<![A-Za-z0-9])(?:xox[a-z]|xapp)-[\w-]+", "xox", "xapp-"),
    _Shape(
        rf"(?<![A-Za-z0-9])(?:{'|'.join(_PREFIXES)})(?=[\w-]{{0,40}}[0-9A-Z])[\w-]{{16,}}",
        *(r"_[\w-]{16}", r"-[\w-]{16}", "akia", "asia", "aiza"),
    ),
    _Shape(r"(?<![0-9])[0-9]{5,16}:[\w-]{30,}", r":[\w-]{30}"),  # Telegram
    _Shape(_WORD_START + r"[\w-]{23,28}\.[\w-]{6}\.[\w-]{27,}", r"\.[\w-]{27}"),  # Discord
    _Shape(_WORD_START + r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", "eyj"),  # JSON web token
    _PrivateKey(),
    _KeyInDiff(),
    _Shape(r"(://[^\s/:@]{0,256}:)[^\s/@]{1,256}(?:@[^\s/@\"',]{1,64}){0,3}(?=@)", "://"),
    _Shape(r"(?i)(\bbearer (?=[\w.~+/=-]{16})|\bauthorization: basic )[\w.~+/=-]+", "bearer ", ": basic "),
    _Shape(r"(\bcurl\b[^\n]{0,200}? (?:-u ?|--user[ =])[\"']?[^\s:]{0,64}:)(?!\$)[^\s\"']+", "curl "),
    _Shape(r"(\b(?:mysql|mariadb)[a-z-]{0,8} (?:[^\n|;&]{0,200}? )?-p)(?!\$)\S+", "mysql", "mariadb"),
    _Shape(
        r"(\b(?:sshpass -p ?|(?:docker|podman|az) login (?:[^\n|;&]{0,200}? )?-p |redis-cli (?:[^\n|;&]{0,200}? )?-a ))"
        r"(?!\$)(?:'[^'\n]*'|\S+)",
        *("sshpass ", "login -", "login [^\n ]{1,80} -", "redis-cli "),
    ),
    _Shape(r"(?i)(\bidentified by ')[^'\n]+", "identified by"),
    _Shape(r"(?i)([?&](?:sig|x-amz-signature|x-goog-signature)=)[\w%+/=-]{16,}", "sig=", "signature="),
    _Shape(r"(?i)(/ping/|hc-ping\.com/)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "/ping/", "hc-ping"),
    _Shape(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]+", "hooks"),
)
_SHAPE_HINTS = tuple(hint for shape in _SHAPES for hint in shape.hints)
_LABEL_HINTS = tuple(labelled_secrets.LABELS.items())
_TOKEN_START = lazy_pattern(
    rf"(?<![A-Za-z0-9])(?:(?:{'|'.join(_PREFIXES)}|eyJ|[0-9]{{5,}}:|(?i:bearer) )\S*"
    r"|[\w-]{20,}[\w.-]*|\w+://[^\s/:@]*:[^\s/@]*)\Z"
)


class Scrubber:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.given = tuple(secrets)
        self._secrets = spellings(self.given)
        self._clean: set[str] = set()  # Short texts that need no change. A task's title comes by many times.

    def including(self, secrets: Iterable[str]) -> Scrubber:
        """A scrubber that masks these secrets too."""
        return Scrubber((*self.given, *secrets))

    def __call__(self, text: str) -> str:
        is_short = len(text) <= _SHORT_TEXT
        if is_short and text in self._clean:
            return text
        scrubbed = self._scrubbed(text)
        if is_short and scrubbed == text:
            if len(self._clean) >= _MOST_CLEAN_TEXTS:
                self._clean.clear()
            self._clean.add(text)
        return scrubbed

    def _scrubbed(self, text: str) -> str:
        text = printable(text)
        if "\r" in text:
            text = "\n".join(map(_last_frame, text.split("\n")))
        for secret in self._secrets:
            text = text.replace(secret, MASK)
            if "…" in text:
                text = _mask_at_cuts(text, secret)
        lowered = lower_ascii(text)
        if not _is_hinted(lowered, _SHAPE_HINTS):
            return labelled_secrets.mask(text, lowered) if _is_hinted(lowered, _LABEL_HINTS) else text
        before = text
        for shape in _SHAPES:
            text = shape.mask(text, lowered)
        return labelled_secrets.mask(text, lowered if text is before else lower_ascii(text))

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
            cut = self._cut_in(text)
            if (key_start := text.rfind("-----BEGIN", max(0, cut - _LONGEST_KEY))) >= 0:
                cut = min(cut, key_start)
            if cut == 0 and len(text) > 4 * _BLOCK:
                text = self(text)
                cut = max(0, len(text) - _LONGEST_KEY)
            yield self(text[:cut])
            carried = text[cut:]
        yield self(carried)

    def _cut_in(self, text: str) -> int:
        """The end of a late line or word that is not inside a secret, nor between a secret and its label."""
        cut = next((at + 1 for end in "\n\r " if (at := text.rfind(end, 0, -_AROUND_CUT)) >= 0), 0)
        start = max(0, cut - _AROUND_CUT)
        around = text[start : cut + _AROUND_CUT]
        spans = [(found.label, found.end) for found in labelled_secrets.find(around, lower_ascii(around))]
        spans += [found.span() for secret in self._secrets for found in re.finditer(re.escape(secret), around)]
        return min((start + begin for begin, end in spans if begin < cut - start < end), default=cut)


def secrets_in_command(command: Iterable[str]) -> list[str]:
    """The secrets that a command line gives, as in `PGPASSWORD=x` or `--token x`. It may print them with no label."""
    line = " ".join(command)
    values = (line[found.start : found.end] for found in labelled_secrets.find(line, lower_ascii(line)))
    # A plain word, as in `--password postgres`, would be masked all over ordinary output.
    return [value for value in values if len(value) >= SHORTEST_GUESSED_SECRET and not value.isalpha()]


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return _SURROGATES.sub("\ufffd", CONTROLS.sub("", _ESCAPES.sub("", text)))


def _is_hinted(lowered: str, hints: Iterable[tuple[str, re.Pattern[str]]]) -> bool:
    for start, hint in hints:  # noqa: SIM110 - `any` takes twice as long, and every stored text comes by here
        if start in lowered and hint.search(lowered):
            return True
    return False


def _mask_at_cuts(text: str, secret: str) -> str:
    """Mask the parts of secrets beside a cut.

    A reporter that did not know a secret may have shortened a line within it.
    """
    if secret[:_SHORTEST_PART] not in text and secret[-_SHORTEST_PART:] not in text:
        return text
    for length in range(len(secret) - 1, _SHORTEST_PART - 1, -1):
        text = text.replace(f"{secret[:length]}…", f"{MASK}…").replace(f"…{secret[-length:]}", f"…{MASK}")
    return text


def _last_frame(line: str) -> str:
    """Of a line that was drawn over and over, keep what a terminal would be left showing."""
    return next((frame for frame in reversed(line.split("\r")) if frame.strip()), "")
