"""The variables that a job's `env_file` and `env` give its commands. They are read at each start."""

from collections.abc import Mapping
from pathlib import Path

from bot.settings import env_files
from bot.settings.arguments import variable_for
from bot.settings.jobs import JobSettings
from ledger.errors import Invalid
from ledger.flows.environment import expanded
from ledger.paths import typed_path
from taskbell_client.secret_names import SecretKind, kind_of


def added_to(outer: Mapping[str, str], folder: Path, job: JobSettings) -> dict[str, str]:
    """Return `outer` with the job's variables. The file's and its passwords are named as secret, for the runner."""
    secret = env_files.read(folder / typed_path(job.env_file)) if job.env_file else {}
    if twice := secret.keys() & job.env.keys():
        raise Invalid(f"{min(twice)} is in both the job's `env` and its `env_file`. Keep one.")
    passwords = [variable_for(name) for name in job.params if kind_of(name) is SecretKind.PASSWORD]
    masked = " ".join([*outer.get("TASKBELL_MASK", "").split(), *secret, *passwords])
    return expanded(job.env.items(), {**outer, **secret}) | ({"TASKBELL_MASK": masked} if masked else {})
