"""The limits that the `[limits]` settings can change."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    commands: int = 16  # That the service runs at once on one machine.
    token_calls_per_second: int = 200
    token_storage_mib: int = 5120
