"""Suggest a name for the first owner. Others read it in chat, where "me" would sound like the bot itself."""

import getpass
import re

UNNAMED = "me"  # Where nobody can be asked, as in a script.
_FALLBACK = "owner"


def login_name() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        return _FALLBACK
    return _FALLBACK if name == "root" else from_display_name(name)


def from_display_name(text: str) -> str:
    """Take the first word, since a name is also typed in commands and settings."""
    found = re.search(r"\w[\w.-]{0,63}", text)
    return found[0].lower()[:64] if found else UNNAMED
