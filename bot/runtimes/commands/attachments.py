"""Gather the files that `--attach` names, as they are when the command ends."""

import glob
import shutil
from collections.abc import Sequence
from pathlib import Path

from ledger.files import MAX_FILE_BYTES, MAX_FILES
from ledger.paths import typed_path
from taskbell_client.file_names import free_name


def gather(patterns: Sequence[str], folder: Path | None) -> tuple[dict[str, str], list[str]]:
    """Where each is kept, by name, and a sentence for each that was left out."""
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
            kept[free_name(path.name, kept)] = str(stored)
    return kept, problems


def _matches(patterns: Sequence[str], problems: list[str]) -> list[Path]:
    found: list[Path] = []
    for pattern in patterns:
        written = typed_path(pattern)
        # Path.glob takes no absolute pattern.
        names = [str(written)] if written.is_file() else sorted(glob.glob(str(written), recursive=True))  # noqa: PTH207
        files = [Path(name).absolute() for name in names if Path(name).is_file()]
        if not files:
            problems.append(f"No file matches --attach {pattern}.")
        found += files
    return list(dict.fromkeys(found))


def _copied(path: Path, copy: Path) -> Path:
    try:
        return Path(shutil.copyfile(path, copy))
    except OSError:
        copy.unlink(missing_ok=True)
        return path  # With no room for a copy, the file itself is the next best thing.
