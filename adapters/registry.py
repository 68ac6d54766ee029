"""List the platforms. Importing this also gives the ledger their address grammars, and imports no SDK."""

from importlib import import_module

from adapters.spec import Abilities, Platform
from ledger import addresses

# Each is a folder here with a `spec.py`, a table in the settings, and the first word of an address.
_NAMES = (
    "telegram",
    "slack",
    "discord",
    "apprise",
)

PLATFORMS: dict[str, Platform] = {name: import_module(f"adapters.{name}.spec").PLATFORM for name in _NAMES}
addresses.GRAMMARS.update({name: platform.grammar for name, platform in PLATFORMS.items()})


def abilities_of(channel: str) -> Abilities:
    """Look up what a platform can do. The console has the defaults."""
    return PLATFORMS[channel].abilities if channel in PLATFORMS else Abilities()
