"""Find the places in a script where quotes do not protect a value, because its text is evaluated again."""

import re
from collections.abc import Sequence

_NEAR = 300  # Characters either side of a value.
_WORDS = 24  # At either end of a command.
_SHELL = r"(?:ba|da|z|k|a)?sh"
_INTERPRETER = rf"(?:{_SHELL}|python[\d.]*|node|perl|ruby|php)"
_OPTIONS = r"(?: -\S*| pipefail)*"
_BEFORE_PROGRAM = (
    r"(?:(?:if|then|elif|else|while|until|do|time|exec|command|sudo|nohup|nice|env|timeout|sshpass"
    r"|[!{]|-[ugp] \S+|-\S+|\d+\w?|\w+=\S*) )*+(?:\S*/)?"
)
_RUNS_ITS_WORDS = re.compile(rf"{_BEFORE_PROGRAM}(?:eval|trap|ssh|watch) ")
_RUNS_NEXT_WORD = re.compile(
    rf"""(?:^|[ /])(?:(?:{_SHELL}|python[\d.]*){_OPTIONS} -[a-zA-Z]*c[eluvx]*(?: --)?|su(?: \S+){{0,3}} -c"""
    rf"""|(?:perl|ruby|node){_OPTIONS} (?:-[a-zA-Z]*[eE]|--eval)|node -p|php -r|{_INTERPRETER}{_OPTIONS} <<<) $"""
)
_RUNS_ITS_INPUT = re.compile(rf"(?:^|[ /]){_INTERPRETER}{_OPTIONS} $")
_PIPED_TO_SHELL = re.compile(rf"[^\n]*?\| *(?:sudo )?{_SHELL}{_OPTIONS} *(?:$|[\n;&|)])")
_COMPARISON = r"-(?:eq|ne|lt|le|gt|ge)"
_DECLARES_NUMBER = re.compile(rf"{_BEFORE_PROGRAM}(?:let|(?:declare|typeset|local) -\w*i\w*) ")
_IN_INDEX = re.compile(r"(?:\$\[[^\]]*|\$\{[#!]?\w+(?:\[[^\]]*|(?:\[[^\]]*\])?:(?![-=+?])[^}]*))\Z")


def runs_word(words: Sequence[str], script: str, position: int) -> bool:
    """Whether another shell or an interpreter runs the word at `position`, which follows these in its command."""
    return bool(
        _RUNS_ITS_WORDS.match(_joined(words[:_WORDS]))
        or _RUNS_NEXT_WORD.search(_joined(words[-_WORDS:]))
        or _PIPED_TO_SHELL.match(script[position : position + _NEAR])
    )


def runs_input(words: Sequence[str], script: str, position: int) -> bool:
    """Whether the here-document that opens at `position`, after these words, is a program."""
    return runs_word(words, script, position) or bool(_RUNS_ITS_INPUT.search(_joined(words[-_WORDS:])))


def is_bash_arithmetic(words: Sequence[str], script: str, position: int) -> bool:
    """Whether bash, which is /bin/sh on many systems, would do arithmetic on it outside `((...))`."""
    before, after = script[max(0, position - _NEAR) : position], script[position : position + _NEAR]
    is_compared = re.search(rf"\s{_COMPARISON}\s+\S*\Z", before) or re.match(rf"\S+\s+{_COMPARISON}\s", after)
    return bool(
        (is_compared and before.rfind("[[ ") > before.rfind(" ]]"))
        or _DECLARES_NUMBER.match(_joined(words[:_WORDS]))
        or _IN_INDEX.search(before)
        or (re.search(r"\w\[[^\]\s]*\Z", before) and re.match(r"[^\]\s]*\]\+?=", after) and not words)
    )


def _joined(words: Sequence[str]) -> str:
    return "".join(f"{word} " for word in words)
