"""Change the settings file, keeping its comments and layout."""

from pathlib import Path

import tomlkit

from bot.settings import loading
from bot.state_folder import write_private
from ledger.addresses import Address


def add_id(path: Path, name: str, address: Address) -> None:
    """Give a person an id, adding the person if need be."""
    document = tomlkit.parse(loading.read_text(path))
    people = document.setdefault("people", tomlkit.table(is_super_table=True))
    if name not in people:
        people[name] = {"ids": []}
    people[name].setdefault("ids", []).append(str(address))
    text = tomlkit.dumps(document)
    loading.parse(text, path)
    write_private(path, text)
