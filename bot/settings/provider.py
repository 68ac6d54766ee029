"""The settings in force, and the ledger that they describe."""

import hashlib
import os
import socket
from contextlib import suppress

from adapters.registry import PLATFORMS
from bot.settings import loading
from bot.state_folder import StateFolder
from ledger.database import Ledger
from ledger.limits import Limits
from ledger.timing import Timing, system_clock
from ledger.transaction import Rules
from taskbell_client.scrubbing import Scrubber


class SettingsProvider:
    def __init__(self, folder: StateFolder, text: str | None = None) -> None:
        """Read the settings. `text`, if given, is used in place of the file until that changes."""
        self.folder = folder
        self._node: str | None = None
        self.reload(text)

    def reload(self, text: str | None = None) -> None:
        """Read the settings again. On a `SettingsError`, the earlier ones stay in force."""
        self._loaded = self._last_look = self._file_version()
        text = loading.read_text(self.folder.settings) if text is None else text
        current = loading.parse(text, self.folder.settings)
        if self._node is None:  # Fixed at the start, as the database is.
            self._node = f"{socket.gethostname()}:{self.folder.path.resolve()}" if current.database else ""
        scrub = Scrubber([*loading.secrets_in(current, os.environ), self.folder.stored_token() or ""])
        timing, limits = Timing(**dict(current.timing)), Limits(**dict(current.limits))
        rules = Rules(current.known_people(), timing, scrub, limits, self._node)
        # Together, because the service reloads in a thread while it answers.
        self.current, self.text, self.rules = current, text, rules

    @property
    def digest(self) -> str:
        """A hash of the settings that the nodes of one ledger must share."""
        shared = [repr(self.rules.people)] + [
            f"{name} {dict(table)}"
            for tables in (self.current.jobs, self.current.agents, self.current.media)
            for name, table in sorted(tables.items())
        ]
        shared += [str(sorted(self.current.accounts_on(platform))) for platform in PLATFORMS]
        return hashlib.sha256("\n".join(shared).encode()).hexdigest()[:16]

    def reload_if_changed(self) -> bool:
        """Reload once a changed file looks the same twice running, so that a half-saved one removes nobody.

        True if it did. A broken file raises `SettingsError`, once.
        """
        before, self._last_look = self._last_look, self._file_version()
        if has_changed := before == self._last_look != self._loaded:
            self.reload()
        return has_changed

    def open_ledger(self) -> Ledger:
        # If the folder cannot be made, the ledger says so when it is first used.
        with suppress(OSError):
            self.folder.create()
        system_clock.share_through(self.folder.clock)
        return Ledger(self.current.database or self.folder.database, lambda: self.rules)

    def _file_version(self) -> tuple[int, int, int] | None:
        try:
            stat = self.folder.settings.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns
