"""Open the ledger for a quick look, without checking settings that were checked before.

Loading the settings' models costs more than the rest of `taskbell tasks list` together. So what the ledger needs of
them is kept beside it, under a digest of all that it came from. Secrets are kept only as their places in the settings.
"""

import hashlib
import os
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from adapters.registry import PLATFORMS
from bot.state_folder import StateFolder, write_private
from ledger.database import Ledger
from ledger.timing import system_clock
from taskbell_client import masking
from taskbell_client.scrubbing import Scrubber

_CODE = Path(__file__).parents[2]


def open_to_read(folder: StateFolder) -> Ledger:
    path, sources = folder.database.with_name("rules-cache"), _sources(folder)
    digest = _digest(folder, sources)
    with suppress(OSError, ValueError, EOFError, pickle.PickleError):
        stored_digest, _, stored = path.read_text().partition("\n")
        if stored_digest == digest:
            rules, database, secrets = pickle.loads(bytes.fromhex(stored))
            rules = replace(rules, scrub=Scrubber(sources[place] for place in secrets))
            system_clock.share_through(folder.clock)
            return Ledger(sources[database] if database else folder.database, lambda: rules, only_lists=True)
    from bot.settings.provider import SettingsProvider

    settings = SettingsProvider(folder)
    ledger = settings.open_ledger()
    # A secret that is not spelled out in the sources has no place, and then nothing is kept.
    with suppress(OSError, ValueError):
        database = _place(settings.current.database, sources) if settings.current.database else None
        secrets = [_place(secret, sources) for secret in settings.rules.scrub.given]
        kept: Any = replace(settings.rules, scrub=None), database, secrets  # type: ignore[arg-type]
        if _sources(folder) == sources:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            write_private(path, f"{digest}\n{pickle.dumps(kept).hex()}")
    return ledger


def _sources(folder: StateFolder) -> str:
    """Join all the text that the rules are made from."""
    variables = [token.variable for platform in PLATFORMS.values() for token in platform.tokens if token.variable]
    texts = [*(os.environ.get(name, "") for name in variables), *sorted(masking.secret_values(os.environ))]
    for path in (folder.settings, folder.token_file):
        try:
            texts.append(path.read_bytes().decode(errors="replace"))
        except OSError as error:
            texts.append(str(error))
    return "\0".join(texts)


def _digest(folder: StateFolder, sources: str) -> str:
    """Hash the sources with the code's file times, since an upgrade may read the same settings differently."""
    modules = sorted([*_CODE.glob("bot/settings/*.py"), *_CODE.glob("ledger/*.py"), Path(__file__)])
    versions = [module.stat().st_mtime_ns for module in modules]
    return hashlib.sha256(repr((sources, versions, str(folder.path), os.uname().nodename)).encode()).hexdigest()


def _place(secret: str, sources: str) -> slice:
    start = sources.index(secret)
    return slice(start, start + len(secret))
