"""Find the places in a script where quotes do not protect a value, because its text is evaluated again."""

import re
from dataclasses import dataclass, field

from ledger.flows.references import Use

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
_IN_INDEX = re.compile(r"\$(?:\[[^\]]*+|\{[#!]?\w++(?:\[[^\]]*+|(?:\[[^\]]*+\])?:(?![-=+?])[^}]*+))\Z")


@dataclass
class Command:
    """The simple command that is being read at one depth of a script."""

    word_start: int
    words: list[str] = field(default_factory=list)
    use: Use | None = None  # Of its present word, if the words before it have that evaluated.

    def note(self, script: str, position: int, end: int) -> None:
        """Take in what stands from `position` to `end`, outside any quotes."""
        character = script[position]
        if character in ";|)\n" or (character == "&" and script[position - 1] not in "<>"):
            self.words, self.word_start, self.use = [], end, None
        elif character in " \t" or script.startswith("\\\n", position):
            if word := script[self.word_start : position]:
                self.words.append(re.sub(r"\s", "_", word[:100]) + " ")
                first, last = "".join(self.words[:_WORDS]), "".join(self.words[-_WORDS:])
                is_run = _RUNS_ITS_WORDS.match(first) or _RUNS_NEXT_WORD.search(last)
                self.use = Use.CODE if is_run else Use.NUMBER if _DECLARES_NUMBER.match(first) else None
            self.word_start = end

    @property
    def runs_its_input(self) -> bool:
        return self.use is Use.CODE or bool(_RUNS_ITS_INPUT.search("".join(self.words[-_WORDS:])))


def is_piped_to_shell(script: str, position: int) -> bool:
    return bool(_PIPED_TO_SHELL.match(script[position : position + _NEAR]))


def is_bash_arithmetic(script: str, position: int) -> bool:
    """Whether bash, which is /bin/sh on many systems, would do arithmetic here, outside `((...))`."""
    before, after = script[max(0, position - _NEAR) : position], script[position : position + _NEAR]
    if before.rfind("[[ ") > before.rfind(" ]]") and (
        re.search(rf"\s{_COMPARISON}\s+\S*\Z", before) or re.match(rf"\S+\s+{_COMPARISON}\s", after)
    ):
        return True
    is_assigned = re.match(r"[^\]\s]*\]\+?=", after) and re.search(r"(?:\A|[\n;&|(])\s*\w+\[[^\]\s]*\Z", before)
    return bool(is_assigned or _IN_INDEX.search(before))
