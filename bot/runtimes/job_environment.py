"""The variables that a job's `env_file` and `env` give its commands. They are read at each start, and never stored."""

from collections.abc import Mapping
from pathlib import Path

from bot.settings import env_files
from bot.settings.jobs import JobSettings
from ledger.errors import Invalid
from ledger.flows.environment import expanded
from ledger.paths import typed_path


def from_file(folder: Path, job: JobSettings) -> dict[str, str]:
    return env_files.read(folder / typed_path(job.env_file)) if job.env_file else {}


def added_to(outer: Mapping[str, str], folder: Path, job: JobSettings) -> dict[str, str]:
    """Return `outer` with the job's variables. Those of its file are named as secret, for whatever reports from it."""
    secret = from_file(folder, job)
    if twice := secret.keys() & job.env.keys():
        raise Invalid(f"{min(twice)} is in both the job's `env` and its `env_file`. Keep one.")
    return expanded(job.env.items(), {**outer, **secret}) | ({"TASKBELL_MASK": " ".join(secret)} if secret else {})
