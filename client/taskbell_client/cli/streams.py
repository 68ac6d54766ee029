"""Set up the standard output of a command, and print its warnings."""

import io
import os
import sys
from contextlib import suppress


def write_utf8() -> None:
    """Print UTF-8 in any locale. In Latin-1, a title or a mark such as ✓ would raise an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def warn(message: str) -> None:
    # The terminal may be gone, and that must never cost a result.
    with suppress(OSError):
        os.write(2, f"taskbell: {message}\n".encode(errors="replace"))


def describe(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
