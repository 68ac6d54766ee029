"""Text that a person is asked to approve. Masking it must not hide what would be run."""

from __future__ import annotations

from collections.abc import Callable

from taskbell_client.scrubbing import CONTROLS

_SHELL_SYNTAX = ("$(", "<(", "`", ";", "|", "&", ">", "\n")
_WARNING = "[Careful: something that is masked below has shell syntax or several lines, so it could hold a command.]"


def spelled_out(text: str) -> str:
    """Write control characters as escapes, since scrubbing drops the text that they cover."""
    text = text.replace("\r\n", "\n").replace("\r", r"\r")
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def masked_preview(text: str, mask: Callable[[str], str]) -> str:
    """Mask a command or a diff, with a warning first if what is masked could be more than a secret."""
    text = spelled_out(text)
    masked = mask(text)
    hides_syntax = any(masked.count(mark) < text.count(mark) for mark in _SHELL_SYNTAX)
    return f"{_WARNING}\n{masked}" if hides_syntax and not masked.startswith(_WARNING) else masked
