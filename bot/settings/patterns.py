"""Check and match the regular expressions that users write, within bounds on time and memory."""

import re

MATCH_SECONDS = 0.5
MAX_REPEATED = 50_000
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{([0-9]{1,12})(?:,[0-9]*)?\}|.", re.DOTALL)


def problem_with(pattern: str) -> str | None:
    """A sentence that says why the pattern cannot be used, if it cannot."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"The pattern is not a regular expression: {error}."
    if _written_out_length(pattern) > MAX_REPEATED:
        return f"With its counted repeats written out, the pattern is longer than the limit of {MAX_REPEATED:,}."
    return None


def matches(pattern: str, text: str) -> bool:
    """Whether the whole text fits. Raises `TimeoutError`. Other threads run meanwhile, which `re` does not allow."""
    import regex

    return regex.fullmatch(pattern, text, regex.DOTALL, timeout=MATCH_SECONDS, concurrent=True) is not None


def _written_out_length(pattern: str) -> int:
    """Count the length with repeats expanded, as `regex` compiles them. Its timeout does not cover that."""
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[1]:
            groups[-1] += last * max(0, int(token[1]) - 1)
        elif token[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)
