"""Set up the standard output of a command."""

import io
import sys


def write_utf8() -> None:
    """Print UTF-8 in any locale. In Latin-1, a title or a mark such as ✓ would raise an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
