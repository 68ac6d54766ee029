"""The names and limits of the files that the client shares with the service."""

from collections.abc import Container
from pathlib import PurePath

URL_FILE = "service-url"  # In the state folder, and locked while the service runs.
LOG = "log"
PATCH = "agent.patch"  # What an agent's task changed. Like the log, it is masked, and sent only to whoever asks.
PIPED = "/stdout"  # What a flow step printed for later steps. No other name has a slash, so it is never shown.
MAX_FILE_BYTES = 50 * 1024 * 1024
MAX_FILES = 50
_WIDTH = 180  # Leaves room for a number within the ledger's 200.


def free_name(wanted: str, taken: Container[str]) -> str:
    """A basename that the ledger accepts, numbered if it is the log's, the patch's or another file's."""
    plain = "".join(c if c.isprintable() and c != "\\" else "_" for c in PurePath(wanted).name)[-_WIDTH:]
    name = PurePath(plain if plain.strip(". ") else "file")
    number, free = 1, name.name
    while free in taken or free in (LOG, PATCH):
        number += 1
        free = f"{name.stem}-{number}{name.suffix}"
    return free
