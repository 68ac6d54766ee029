"""Check a program's arguments, and raise at once. The service would refuse them for ever, with nobody looking."""

from __future__ import annotations

from typing import Literal, get_args

from taskbell_client.transport import Json

Notify = Literal["done_only", "state_changes", "silent"]

YEAR_SECONDS = 365 * 24 * 60 * 60


def check_wait(name: str, seconds: object) -> None:
    if not (isinstance(seconds, (int, float)) and 0 <= seconds <= YEAR_SECONDS):
        raise ValueError(f"{name} is in seconds, from 0 to a year.")


def checked_request(title: str, notify: Notify) -> Json:
    if not (isinstance(title, str) and title.strip()):
        raise ValueError('It needs a title, such as "Train model".')
    if notify not in get_args(Notify):
        raise ValueError(f"notify must be one of {', '.join(get_args(Notify))}.")
    return {"notifyPolicy": notify}


def check_timeout(timeout: float) -> None:
    if not 0.001 <= timeout <= YEAR_SECONDS:
        raise ValueError("timeout is in seconds, from 0.001 to a year.")
