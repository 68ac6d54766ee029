"""Start the supervisor of one attempt, with all that it needs to know."""

import os
import subprocess
import sysconfig
from collections.abc import Mapping

from bot.runtimes import job_environment
from bot.settings import arguments
from bot.settings.jobs import JobSettings
from bot.settings.loading import TOKEN_VARIABLES, own_tokens
from bot.settings.provider import SettingsProvider
from bot.supervisor import FALLBACK
from ledger.errors import Invalid
from ledger.flows.environment import expanded
from ledger.flows.plan import Plan
from ledger.tasks.launches import Command
from taskbell_client.masking import secret_values
from taskbell_client.runner import detached, orphans
from taskbell_client.runner.connector import Connector
from taskbell_client.runner.processes import caller_environment
from taskbell_client.runner.tracked_command import Job

# Nobody is at the terminal that a command prints to, so nothing may page or draw on it.
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat"}


def start_supervisor(
    settings: SettingsProvider, task_id: str, number: int, launch: Command, job: JobSettings | None, plan: Plan | None
) -> subprocess.Popen[bytes]:
    """Start the process that supervises an attempt.

    `job` is the one that the command is, or is a step of. `plan` is the step file, for a step.
    """
    marks, timing, obstacle = orphans.marks(task_id, number), settings.rules.timing, None
    is_shown = launch.pipes is None
    environment = _environment(settings, caller_environment()) | (_UNATTENDED if is_shown else {}) | launch.env | marks
    secrets = [*settings.rules.scrub.given, *launch.secrets, *(plan.all_secrets if plan else ())]
    try:
        if job:
            environment = job_environment.added_to(environment, settings.folder.path, job) | launch.env
            secrets += plan.secrets_in(environment) if plan and job.env else ()
        environment = expanded(launch.env_templates, environment) | marks
    except Invalid as error:
        obstacle = str(error)
    offer = {
        # With the settings in force, since their file may be in the middle of an edit.
        "connector": Connector(settings.folder.path, FALLBACK, settings.text).to_json(),
        "task_id": task_id,
        "number": number,
        "claim_timeout": timing.lost_after,
        "job": Job(
            launch.command,
            environment,
            timing.kill_after,
            launch.timeout,
            attach=["**/*"] if launch.makes_files else job.attach if job else (),
            keeps_stdout=is_shown,
            prints_to_a_terminal=is_shown,
            alert_if_quiet=job.alert_if_quiet if job else None,
            alert_on=job.alert_on if job else None,
        )._asdict(),
        "secrets": [*secrets, *secret_values(environment)],
        "obstacle": obstacle,
        "cwd": launch.cwd,
        "makes_files": launch.makes_files,
        "input_text": launch.input_text,
        "takes_piped_input": launch.input_task_id is not None,
        "pipes": launch.pipes,
        "may_be_retried": number < launch.retry.attempts,
    }
    return detached.start(f"{__package__}.attempt", offer, marks, with_libraries=True)


def _environment(settings: SettingsProvider, ours: Mapping[str, str]) -> dict[str, str]:
    """Return the service's environment, without its tokens under any name."""
    tokens = {*own_tokens(settings.current), settings.folder.stored_token(), ours.get("TASKBELL_TOKEN")} - {"", None}
    environment = {
        name: value
        for name, value in ours.items()
        if name not in (*TOKEN_VARIABLES, "TASKBELL_TOKEN", "TASKBELL_URL")
        and value.strip() not in tokens
        and not name.startswith(arguments.PREFIX)
    }
    # So that `taskbell progress` is found, wherever Taskbell is installed.
    path = os.pathsep.join((ours.get("PATH", os.defpath), sysconfig.get_path("scripts")))
    return environment | {"PATH": path, "PYTHONUNBUFFERED": "1"}
