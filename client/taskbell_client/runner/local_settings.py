"""The little that a supervisor takes from this machine's settings, if it has any. The service checks the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from taskbell_client.durations import SECOND, parse_duration
from taskbell_client.masking import secret_values


class LocalSettings(NamedTuple):
    secrets: list[str]  # The service masks them too, but could miss one that is cut or only half printed.
    kill_after: int


def read(folder: Path) -> LocalSettings:
    values: dict[str, Any] = {}
    secrets, kill_after = [], 5 * SECOND
    with suppress(OSError, ValueError):
        secrets.append((folder / "operator-token").read_text().strip())
    with suppress(OSError, ValueError, RecursionError, ImportError):
        text = (folder / "taskbell.toml").read_text(encoding="utf-8-sig")
        import tomllib

        values = tomllib.loads(text)
    with suppress(KeyError, TypeError, ValueError):
        kill_after = parse_duration(values["timing"]["kill_after"])
    if isinstance(listed := values.get("secrets"), list):
        secrets += map(str, listed)
    return LocalSettings([*secrets, *_named_secrets(values)], kill_after)


def _named_secrets(table: dict[str, Any]) -> Iterator[str]:
    yield from secret_values({name: value for name, value in table.items() if isinstance(value, str)})
    for value in table.values():
        if isinstance(value, dict):
            yield from _named_secrets(value)
