"""Paths as people type them."""

import os
from pathlib import Path


def typed_path(written: str | Path) -> Path:
    """Expand `~` in a path. Unlike `Path.expanduser`, this leaves an unknown user's name as it is, as a shell does."""
    return Path(os.path.expanduser(written))  # noqa: PTH111
