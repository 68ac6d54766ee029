"""Read how far along work is from one line of output, if that line says so."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NamedTuple

_LONGEST_LINE = 400
_ROUNDING = 5

_PERCENT = r"(?<![\w.,+-])(\d{1,3}(?:[.,]\d+)?) ?%"
_DRAWING = r"[█▉▊▋▌▍▎▏━╸╺░▒▓▰▱■]{2}|%\||\[[#=>. -]{5,}\]|\|[#=> -]{5,}\||## +[\d.]+%|\[=*> +\]"
_MEASURE = (
    r"(?i)(?<![a-z])(?:acc|accuracy|loss|precision|recall|f1|auc|map|iou|wer|top-?\d|score|errors?|rate|ratio|cover|coverage"
    r"|[cg]pu|mem|memory|ram|swap|disk|usage|used?|util|utili[sz]ation|load|idle|battery|quota|full|free|hits?"
    r"|faster|slower|val|valid|correct|miou|dice|bleu|rouge|success|wins?|mfu|sparsity|confidence|similarity)(?![a-z])"
)
_SAYS_PROGRESS = (
    r"(?i)^\W*@\W*$|\[ *@ *\]$|^\[ *@ *[\] ]|@ (?:done|complete|finished)|progress\W{0,4}@"
    r"|(?:completed?|done)(?: @|\W{0,4}@(?! [a-z]))"
    r"|^\W*(?!warning|using|missing|passing|failing|matching|training|testing)[a-z]+ing\W{1,5}@\W*$"
    r"|@.*\beta\b|\.{5} +@ +\S+[ =]\S+$"
)
_COUNTS_DOWN = r"(?i)(?:remaining|left)\W{0,4}@|@ (?:remaining|left)(?!:)"
_EPOCH = r"(?i)(?<![a-z])(?<!best.)epoch\W{0,3}(\d{1,9}) ?(?:/|of) ?(\d{1,9})(?![\d/])"
_ONE_EPOCH = r"(?i)(?<![a-z])(?:epoch|fold|trial|round)[ :=#\[]{1,3}\d+(?![\d.]*%)"
_COUNT = (
    r"(?i)^\[ *(\d{1,9})/(\d{1,9})\] (?!retry|attempt)"
    r"|^\W*(?:step|iter|iteration)\W{0,3}(\d{1,9}) ?(?:/|of) ?(\d{1,9})(?![\d/])"
)
_AMOUNT = r"(?<![\w./])(\d{1,12}(?:\.\d+)?)/(\d{1,12}(?:\.\d+)?)(?![\d/])"


class BarKind(Enum):
    DRAWING = auto()
    NUMBER = auto()  # A percentage with nothing drawn.
    COUNT = auto()  # Of the steps of the work, so it holds while a step prints other lines.


class Bar(NamedTuple):
    percent: float
    name: str  # The words before it, which stay the same from frame to frame.
    kind: BarKind


def bar_in(line: str, is_redrawn: bool) -> Bar | None:
    """The progress that a line shows. A measurement, such as an accuracy, is not progress."""
    line = line.strip()
    if len(line) > _LONGEST_LINE:
        line = f"{line[: _LONGEST_LINE // 2]} {line[-_LONGEST_LINE // 2 :]}"
    drawing = re.search(_DRAWING, line)
    if count := re.search(_COUNT, line) if not drawing else None:
        done, total = (int(number) for number in count.groups() if number)
        return Bar(100 * done / total, "", BarKind.COUNT) if done <= total > 0 else None
    for found in re.finditer(_PERCENT, line):
        percent, before = float(found[1].replace(",", ".")), line[: found.start()]
        marked = f"{before}@{line[found.end() :]}"
        if drawing:
            name = line[: min(found.start(), drawing.start())]
            between = line[found.end() : drawing.start()] + line[drawing.end() : found.start()]
            # A gauge is drawn like a bar, but has only what it measures for a name.
            is_progress = not re.search(r"[A-Za-z]", between) and not re.fullmatch(_MEASURE + r"[\W\d]*", name)
        else:
            name = before
            is_bracketed = bool(re.search(r"^\[ *@\]|\[ +@\]$|\[@\]$", marked))
            is_measured = re.search(_MEASURE, before[-25:] + line[found.end() :][:8]) or before.endswith("=")
            if is_bracketed and not re.search(_MEASURE + r"\W*:\W*$", before):
                return Bar(percent, "", BarKind.COUNT) if percent <= 100 else None
            is_implied = is_redrawn and not _is_a_ratio(line, before, percent)
            is_progress = not is_measured and (is_implied or bool(re.search(_SAYS_PROGRESS, marked)))
        if is_progress and percent <= 100 and not re.search(_COUNTS_DOWN, marked):
            return Bar(percent, _words(name), BarKind.DRAWING if drawing else BarKind.NUMBER)
    if drawing and (amount := re.search(_AMOUNT, line)) and not re.search(_EPOCH, line[: amount.end()]):
        part, whole = float(amount[1]), float(amount[2])
        if part <= whole > 0:
            return Bar(100 * part / whole, _words(line[: min(amount.start(), drawing.start())]), BarKind.DRAWING)
    return None


def epoch_in(line: str) -> tuple[int, int] | None:
    """The 3 and the 10 of `Epoch 3/10`."""
    found = re.search(_EPOCH, line[:_LONGEST_LINE])
    return (int(found[1]), int(found[2])) if found and int(found[1]) <= int(found[2]) > 0 else None


def is_in_epoch(line: str) -> bool:
    """Whether a line names one epoch, such as `Epoch 3`, so that a bar there will start again."""
    return bool(re.search(_ONE_EPOCH, line[:_LONGEST_LINE]))


def _is_a_ratio(line: str, before: str, percent: float) -> bool:
    """Whether a bare percentage compares two sizes, or follows a count of the work that it does not agree with."""
    amounts = [(float(part), float(whole)) for part, whole in re.findall(_AMOUNT, before)]
    shares = [100 * part / whole for part, whole in amounts if part <= whole > 0]
    return "=> " in line or (bool(shares) and all(abs(share - percent) > _ROUNDING for share in shares))


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]{3,}", text))
