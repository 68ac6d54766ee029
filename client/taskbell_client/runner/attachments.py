"""Gather the files that `--attach` names, as they are when the command ends."""

from __future__ import annotations

import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from taskbell_client.file_names import MAX_FILE_BYTES, MAX_FILES, free_name

Version = tuple[int, int, int]


def versions(patterns: Sequence[str]) -> dict[Path, Version]:
    """Note the files that match before the command starts. Comparing these needs no clock to agree with another."""
    return {path: version for path in _matches(patterns, []) if (version := _version(path))}


def gather(
    patterns: Sequence[str], folder: Path | None, before: Mapping[Path, Version]
) -> tuple[dict[str, str], list[str]]:
    """Collect the files that match.

    Return where each is kept, by name, and sentences on those that were left out or are as they were `before`.
    """
    unchanged: list[str] = []
    kept: dict[str, str] = {}
    problems: list[str] = []
    for path in _matches(patterns, problems):
        if len(kept) == MAX_FILES:
            problems.append(f"Only the first {MAX_FILES} files were attached.")
            break
        try:
            with path.open("rb") as file:
                size = file.seek(0, 2)
        except OSError as error:
            problems.append(f"{path.name} was not attached: {error.strerror}.")
            continue
        if size > MAX_FILE_BYTES:
            problems.append(f"{path.name} was not attached: it is over 50 MiB.")
        else:
            stored = _copied(path, folder / f"attachment-{len(kept)}") if folder else path
            name = free_name(path.name, kept)
            kept[name] = str(stored)
            if path in before and before[path] == _version(path):
                unchanged.append(name)
    if unchanged:
        problems.insert(0, f"Attached, but older than this run and not written by it: {', '.join(unchanged)}.")
    return kept, problems


def _version(path: Path) -> Version | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _matches(patterns: Sequence[str], problems: list[str]) -> list[Path]:
    found: list[Path] = []
    for pattern in patterns:
        written = Path(os.path.expanduser(pattern))  # noqa: PTH111 (it bears an unknown user, as a shell does)
        # Path.glob takes no absolute pattern.
        names = [str(written)] if written.is_file() else sorted(glob.glob(str(written), recursive=True))  # noqa: PTH207
        files = [Path(name).absolute() for name in names if Path(name).is_file()]
        if not files:
            problems.append(f"No file matches --attach {pattern}.")
        found += files
    return list(dict.fromkeys(found))


def _copied(path: Path, copy: Path) -> Path:
    import shutil  # Not at the top, for the sake of start-up time.

    try:
        return Path(shutil.copyfile(path, copy))
    except OSError:
        copy.unlink(missing_ok=True)
        return path  # With no room for a copy, the file itself is the next best thing.
