"""The list of jobs to start by tapping."""

from collections.abc import Mapping

from adapters.contract import Button, Card, Entry
from bot.settings.jobs import JobSettings
from taskbell_client.text import one_line

_PAGE_SIZE = 8


def job_list(jobs: Mapping[str, JobSettings], start: int, mark: str) -> Card:
    start = start if start < len(jobs) else 0
    names = list(jobs)[start : start + _PAGE_SIZE]
    buttons = [Button(name, f"pick-job {name} {mark}") for name in names]
    if start:
        buttons.append(Button("Previous", f"jobs {max(0, start - _PAGE_SIZE)} {mark}"))
    if start + _PAGE_SIZE < len(jobs):
        buttons.append(Button("Next", f"jobs {start + _PAGE_SIZE} {mark}"))
    return Card(
        "Start a job",
        entries=tuple(
            Entry(name, note=one_line(jobs[name].description or parameters(jobs[name]), 200)) for name in names
        ),
        footer=f"{start + 1}–{start + len(names)} of {len(jobs)}" if len(jobs) > _PAGE_SIZE else "",
        buttons=tuple(buttons),
    )


def parameters(job: JobSettings) -> str:
    """List a job's parameters, as in `env=staging|production version=…`."""
    return " ".join(f"{name}={'|'.join(each.shown_choices(name)) or '…'}" for name, each in job.params.items())
