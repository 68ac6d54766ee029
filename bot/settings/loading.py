"""Read the settings from their file and the environment."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError

from adapters.registry import PLATFORMS
from bot.errors import SettingsError
from bot.settings.model import Settings
from bot.validation import describe
from taskbell_client import masking

MAX_SETTINGS_BYTES = 1024 * 1024
TOKEN_VARIABLES = {
    token.variable: (name, token.key) for name, each in PLATFORMS.items() for token in each.tokens if token.variable
}


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise SettingsError(f"{path} is larger than the limit of 1 MiB.")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text, which TOML requires. Save it again as UTF-8.") from None
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None


def parse(text: str, path: Path) -> Settings:
    try:
        values = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.{_toml_hint(text, str(error))}") from None
    _refuse_keys_outside_accounts(values, path)
    for variable, (platform, key) in TOKEN_VARIABLES.items():
        if token := os.environ.get(variable, "").strip():
            values.setdefault(platform, {}).setdefault("default", {})[key] = token
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise SettingsError(f"{path}: {describe(error.errors())}") from None


def own_tokens(settings: Settings) -> Iterator[str]:
    for (platform, _), account in settings.accounts.items():
        yield from (account[token.key] for token in PLATFORMS[platform].tokens)


def secrets_in(settings: Settings, environment: Mapping[str, str]) -> Iterator[str]:
    """List what to mask: the configured secrets, and variables whose names say that they are secret."""
    yield from settings.secrets
    yield from own_tokens(settings)
    yield settings.monitoring.ping_url or ""
    yield from masking.secret_values(environment)
    passwords = map(unquote, re.findall(r"://[^:/@]*:([^@]+)@", settings.database or ""))
    yield from (password for password in passwords if len(password) >= masking.SHORTEST_GUESSED_SECRET)


def _refuse_keys_outside_accounts(values: dict[str, Any], path: Path) -> None:
    for platform in PLATFORMS:
        accounts = values.get(platform, {})
        if not isinstance(accounts, dict) or not all(isinstance(account, dict) for account in accounts.values()):
            raise SettingsError(
                f"{path}: put the {platform} keys under an account's name, such as [{platform}.default]."
            )


def _toml_hint(text: str, error: str) -> str:
    found = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(found[1]) - 1] if found else ""
    if re.search("[“”‘’„]", line):
        return ' That line has curly quotes: use plain ones (").'
    if re.search("[\u00a0\u200b\u3000\ufeff]", line):
        return " That line has an invisible or non-breaking space: type it again."
    return " Put a path with backslashes in 'single quotes'." if "\\" in line else ""
