"""Errors that end a command with one sentence and no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class CommandError(Exception):
    """What was asked cannot be done right now."""


class SettingsError(Exception):
    pass


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a sentence to append, with its leading space, or nothing when no choice is near."""
    by_lower = {choice.lower(): choice for choice in choices}
    return "".join(f" Did you mean {by_lower[near]}?" for near in get_close_matches(word.lower(), by_lower, 1, cutoff))
