"""Find secrets by the label before them, as in `password: x`, `"apiKey": "x"` and `--token x`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from taskbell_client.lazy_pattern import lazy_pattern
from taskbell_client.masking import MASK, is_path
from taskbell_client.secret_names import SecretKind, kind_of, word_set, words_in

_LONGEST_NAME = 64
_JUDGED = 256  # Only this much of a value is judged, which keeps the time linear.

# One search for each stem is several times faster than one search for all. They run on lowered text.
_STEMS = ("pass", "pw", "secret", "token", "key", "auth", "cred", "cookie")
_BEFORE_VALUE = (
    r"""(?<!tokens)(?=[\\"'>]|[ \t]{0,40}(?::(?!:)|=)(?![ ]?\d{1,3}[\s,])|\n[+-]?[ \t]{1,40}value:"""
    r"|(?<=password) |(?<=access_key) )"
)
# Each by the text that it starts with. `(?=(...))\1` never backtracks, as a possessive repeat of Python 3.11.
LABELS = {
    **{stem: lazy_pattern(rf"{stem}(?=([\w-]{{0,32}}))\1{_BEFORE_VALUE}", re.ASCII) for stem in _STEMS},
    "--": lazy_pattern(r"--[a-z](?=([\w-]{0,60}))\1(?= [^-])", re.ASCII),
}
_NAME_BACKWARDS = lazy_pattern(r"[\w-]*", re.ASCII)
_SEPARATOR = lazy_pattern(
    r"""(?P<pair>"?,?(?:\n[+-])?\s{1,40}"?value"?:[ ]?|","value":)
      | (?:\\{0,3}["']\]?)?[ \t]{0,40}(?:(?P<equals>=>|:=|=(?![=~]))|(?P<colon>:(?!:)))(?P<gap>[ \t]{0,40})
      | (?P<item>["'],[ ]?(?=b?["']))
      | (?P<tag>>)
      | (?P<space>[ \t]{1,40})""",
    re.VERBOSE,
)
_SCHEME = lazy_pattern(r"(?i)(?:bearer|basic|token|bot|apikey|api-key|key|negotiate|ntlm) +")
_QUOTED = lazy_pattern(
    r"""[bfu]?(?:"((?:[^"\\\n]+|\\.)*)|'((?:'\\''|[^'\\\n]+|\\.)*)"""
    r"""|\\{1,3}["']((?:[^\\\n]+|(?:\\{4}|\\{1,3}(?!\\))[^"'\n])*))"""
)
# A line's first character may be a diff's mark.
_BLOCK = lazy_pattern(r"[|>][+-]?\n[ +-]([ ]*)(\S.*(?:\n[ +-]\1.*)*)")
_CHANGED_VALUE = lazy_pattern(r"""["']?,?(?=\n\+[ \t]{1,40}"?value"?:)""")  # In a diff, after the removed one.
# Punctuation ends a value only before a space or the next field, since a password may hold any of it.
_BARE = lazy_pattern(
    r"""(?: [^\s"'&;,<\\]+
          | [&;,](?![\s"']|\Z|[\w.-]{1,40}(?:[ ]\w{1,20})?[=:])
          | <(?!/)
          | \\(?![n"'])
          | ["'](?=\w)
        )+""",
    re.VERBOSE,
)
_REST_OF_LINE = lazy_pattern(r"""(?:[^\n"']|["'](?=\w))*""")
_MORE_WORDS = lazy_pattern(r" [A-Za-z]")

_PLACEHOLDER = lazy_pattern(
    r"[*•.…#-]+|xxx+|\$[{(].*|\$[A-Z_]+|\$[a-z_]+|%\(?\w*\)?s"
    r"|\{[A-Za-z_. ]*\}*|\{\{.*|<[^>\d]*>?|<.*>|[\[(][A-Za-z ]*[\])]?"
)
_CALL = lazy_pattern(
    r"""\(?(?:[a-z_]\w*(?:\.\w+)+|[A-Za-z_:]+)[(\[](?:[A-Za-z_.=*(\[\])]*|(?!\d\d)[\w.(\[]*[\])]|["'].*)"""
)
_ATTRIBUTE = lazy_pattern(
    r"(?:self|this|cls|os|args|opts|options|settings|config|cfg|env|process|request|user)\.[\w.]+"
)
_IDENTIFIER = lazy_pattern(r"[A-Za-z_][A-Za-z_.]*")
_RANDOM = lazy_pattern(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
_MIXED = lazy_pattern(r"(?=.*\d)(?=.*[A-Za-z])[^\s_./:]{6,}")
_AMOUNT = lazy_pattern(r"\d{1,3}(?:[.,/]\d+)*(?:%|ms|[smhdk])?|\d{4}-\d\d-\d\d.*")
# What may follow the secret word in a label that is not a variable's name.
_SUFFIXES = word_set("""
    value base b data string hash confirmation old new prod production staging dev test
""")
_PROSE = word_set("""
    true false yes no on off none null nil undefined empty unset set ok n/a str string bytes int bool any optional
    secretstr await lambda new not is was are has have had must should can cannot can't could does did will may a an
    the this that it you your too at to for from in of or and if with via use see try enter please bad wrong incorrect
    correct invalid valid missing unknown required expired expires denied failed failure error success successful
    accepted rejected changed updated unchanged saved found revoked refreshed created configured provided enabled
    disabled hidden redacted masked filtered present absent weak strong mismatch permission access authentication
    unauthorized forbidden unable unexpected expected field value minimum command connection timeout timed checking
    loading using waiting skipped passed done reset malformed unavailable
    unbound parameter traceback context
""")


class Labelled(NamedTuple):
    label: int  # Where the label starts.
    start: int
    end: int


def find(text: str, lowered: str) -> Iterator[Labelled]:
    """The labelled secrets, in order. `lowered` is the text in lower case, with the same length."""
    done = 0
    labels = [label for start, label in LABELS.items() if start in lowered]
    for end in sorted({found.end() for label in labels for found in label.finditer(lowered)}):
        if end <= done:
            continue
        backwards = _NAME_BACKWARDS.match(text[max(0, end - _LONGEST_NAME) : end][::-1])
        assert backwards is not None
        name = backwards[0][::-1]
        if (kind := _kind_of_label(name)) and (span := _value_after(text, name, end, kind)):
            done = span[1]
            yield Labelled(end - len(name), *span)
            if (changed := _CHANGED_VALUE.match(text, done)) and (
                span := _value_after(text, name, changed.end(), kind)
            ):
                done = span[1]
                yield Labelled(end - len(name), *span)


def mask(text: str, lowered: str) -> str:
    parts, done = [], 0
    for _, start, end in find(text, lowered):
        parts += [text[done:start], MASK]
        done = end
    return "".join(parts) + text[done:]


@lru_cache(maxsize=4096)
def _kind_of_label(name: str) -> SecretKind | None:
    """Return the kind of secret that a label announces, if any.

    Stricter than for a variable, since output is full of names such as `token_usage` and `first_pass`.
    """
    kind = kind_of(name)
    if kind is None or name.lower() in ("pass", "pw", "auth"):
        return kind and SecretKind.KEY
    if name == "KEY" or (name.isupper() and "_" in name):
        return SecretKind.TOKEN if kind is SecretKind.KEY else kind
    words = words_in(name)
    while len(words) > 1 and words[-1] in _SUFFIXES:
        words.pop()
    if words[-1] == "pass" and words[0] in ("first", "second", "last", "forward", "backward", "tests", "all"):
        return None
    return kind if kind_of(words[-1]) else None


def _value_after(text: str, name: str, at: int, kind: SecretKind) -> tuple[int, int] | None:
    if not (separator := _SEPARATOR.match(text, at)):
        return None
    form = "equals" if separator["equals"] else "colon" if separator["colon"] else separator.lastgroup
    start, before = separator.end(), text[max(0, at - len(name) - 40) : at - len(name)]
    if name.startswith("-") and form in ("space", "item"):
        form = "option"
        if text.startswith(("-", "'-", '"-'), start) or _is_metavar(text[start : start + _LONGEST_NAME], name):
            return None  # The next option, or a line of help.
    elif form == "space":
        is_sql = (
            kind is SecretKind.PASSWORD and text.startswith("'", start) and (name.isupper() or before.endswith("with "))
        )
        if not (is_sql or (name == "password" and " login " in before) or name.startswith("aws_")):
            return None
    elif form == "item":
        if not before.endswith(("('", '("', "(b'")):
            return None
        kind = kind if name.lower() == "authorization" else SecretKind.KEY  # It may be a list of names.
    elif (form == "tag" and not before.endswith("<")) or (separator[0][0] == ":" and before.endswith(("/", ":"))):
        return None
    if name.lower() == "key" and before.lower().endswith(("api ", "secret ", "access ", "private ", "license ")):
        kind = SecretKind.TOKEN
    elif name.lower() == "key" and form not in ("equals", "option"):
        return None
    if form == "colon" and (block := _BLOCK.match(text, start)):
        return None if kind is SecretKind.KEY else block.span(2)
    if quoted := _QUOTED.match(text, start):
        start, end = quoted.span(quoted.lastindex or 0)
        if text.startswith((", ", ")\n", "))", " + "), start):
            return None  # The quote closes a string that ends with the label, such as a prompt.
        if scheme := _SCHEME.match(text, start, end):
            start = scheme.end()
        value = text[start:end][:_JUDGED]
        is_message = " " in value and len(_PROSE.intersection(value.lower().rstrip(".").split())) > 1
        is_assigned = separator[0][0] != ":"
        return (start, end) if not is_message and _is_secret(value, name, kind, is_assigned=is_assigned) else None
    return _bare_value(text, name, kind, start, separator[0], before)


def _bare_value(
    text: str, name: str, kind: SecretKind, start: int, separator: str, before: str
) -> tuple[int, int] | None:
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
    if separator.startswith("= ") or not (bare := _BARE.match(text, start, start + _JUDGED)):
        return None
    value = bare[0].rstrip(")]}").removesuffix(".") if not bare[0].startswith(("[", "(")) else bare[0].rstrip(")}")
    end = start + len(value)
    is_assigned, has_more_words = separator == "=", bool(_MORE_WORDS.match(text, end))
    if name.lower().endswith("cookie") and "=" in value and MASK not in value:
        return _rest_of_line(text, start)
    if _is_code(bare[0], value, is_argument=text.startswith((",", ")"), end) or " =" in separator):
        return None
    if not is_assigned and _starts_message(bare[0], kind, has_more_words=has_more_words):
        return None
    if not _is_secret(value, name, kind, is_assigned=is_assigned):
        return None
    if bare.end() == start + _JUDGED:
        whole = _BARE.match(text, start)
        return start, start + len((whole or bare)[0].rstrip(")]}"))
    starts_line = not before.rpartition("\n")[2].strip(" -")
    if (
        kind is SecretKind.PASSWORD
        and starts_line
        and value.isalpha()
        and has_more_words
        and separator in (": ", " = ")
    ):
        return _rest_of_line(text, start)  # YAML and INI need no quotes around several words.
    return start, end


def _starts_message(written: str, kind: SecretKind, *, has_more_words: bool) -> bool:
    word = written.lower().rstrip(".:!)]}")
    if word in _PROSE:
        return True
    if not word.isalpha() or len(word) >= 12:
        return False
    # A password may be any word, and a token is never a short one.
    is_unlikely = kind is not SecretKind.PASSWORD or word in ("password", "secret") or word.endswith(("ed", "ing"))
    return written.endswith((":", "...")) or (has_more_words and is_unlikely)


def _is_metavar(text: str, option: str) -> bool:
    return re.split(r"[\s\],]", text, maxsplit=1)[0] == option.lstrip("-").upper().replace("-", "_")


def _is_code(written: str, value: str, *, is_argument: bool) -> bool:
    if _CALL.fullmatch(written) or _ATTRIBUTE.fullmatch(value):
        return True
    return bool(_IDENTIFIER.fullmatch(value) and (is_argument or "." in value) and kind_of(value))


def _is_secret(value: str, name: str, kind: SecretKind, *, is_assigned: bool) -> bool:
    if not value or value.startswith(MASK[:-1]) or _PLACEHOLDER.fullmatch(value) or is_path(value):
        return False
    if value.lower() in _PROSE or _AMOUNT.fullmatch(value):
        return False
    if kind is SecretKind.PASSWORD:
        return any(map(str.isalnum, value))
    if kind is SecretKind.KEY:
        if name in ("pass", "pw") or (is_assigned and "_" in name):
            return bool(_MIXED.fullmatch(value) or _RANDOM.search(value))
        return _RANDOM.search(value) is not None
    if name.lower() == "token" and not is_assigned and value.replace("_", "").isalpha():
        return len(value) >= 12  # Parsers have tokens too.
    return len(value) >= 6


def _rest_of_line(text: str, start: int) -> tuple[int, int] | None:
    found = _REST_OF_LINE.match(text, start)
    return found and found.span()
