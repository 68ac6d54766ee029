"""The slash commands: their registration, and their options as command text."""

import asyncio
import logging
from collections.abc import Sequence

import discord
from discord.http import Route

from adapters.calls import CallGuard
from adapters.contract import Failure, SendError, Suggestion
from adapters.discord.render import Json
from taskbell_client.text import clip_middle

log = logging.getLogger(__name__)

_CHAT_INPUT, _STRING = 1, 3
_IN_SERVERS_AND_OWN_DM = [0, 1]
_MAX_CHOICES, _MAX_CHOICE = 25, 100
_RETRY_SECONDS = 60

# A command with subcommands cannot be used bare, hence two optional options.
_OPTIONS = [
    {"type": _STRING, "name": name, "description": description, "required": False, "autocomplete": True}
    for name, description in (("action", "What to do; leave it out for the board"), ("args", "A task id, job or text"))
]
_COMMANDS: list[Json] = [
    {"type": _CHAT_INPUT, "name": name, "description": text, "options": options, "contexts": _IN_SERVERS_AND_OWN_DM}
    for name, text, options in (
        ("tasks", "Show and manage background tasks", _OPTIONS),
        ("status", "What is running now", []),
    )
]


async def register(client: discord.Client, guard: CallGuard) -> None:
    while True:
        try:
            async with guard.not_posting():
                application = client.application_id or 0
                # The call replaces the whole set, so the application's other commands go back in.
                await client.http.bulk_upsert_global_commands(application, await _others(client) + _COMMANDS)
            return
        except SendError as error:
            if error.failure is Failure.PERMANENT:
                raise
            log.warning("Discord's slash commands are not registered yet: %s", error)
            await asyncio.sleep(max(error.retry_after or 0, _RETRY_SECONDS))


async def _others(client: discord.Client) -> list[Json]:
    route = Route("GET", "/applications/{application_id}/commands", application_id=client.application_id or 0)
    try:
        # The SDK's own call leaves out the translations, and registering would then erase them.
        listed = await client.http.request(route, params={"with_localizations": "true"})
    except discord.HTTPException as error:
        if error.status in (404, 405):
            return []
        raise
    ours = {(command["name"], _CHAT_INPUT) for command in _COMMANDS}
    return [dict(command) for command in listed if (command["name"], command.get("type", _CHAT_INPUT)) not in ours]


def command_text(data: Json) -> str | None:
    """What a person would have typed after `/tasks`. None for a command that is not ours."""
    if data.get("name") != "tasks":
        return "status" if data.get("name") == "status" else None
    return f"{_option(data, 'action').strip()} {_option(data, 'args').strip()}".strip()


def text_so_far(data: Json) -> str:
    """The command up to the cursor, with the trailing space that asks for the next word."""
    if _focused(data) == "action":
        return _option(data, "action").lstrip()
    return f"{_option(data, 'action').strip()} {_option(data, 'args').lstrip()}".lstrip()


def choices(data: Json, suggestions: Sequence[Suggestion]) -> list[Json]:
    """Turn suggestions into choices. Each replaces its whole option, so it repeats the earlier words."""
    earlier, space, _ = _option(data, _focused(data)).lstrip().rpartition(" ")
    offered = [
        {"name": clip_middle(f"{earlier}{space}{suggestion.label}", _MAX_CHOICE), "value": value}
        for suggestion in suggestions
        if len(value := f"{earlier}{space}{suggestion.value}") <= _MAX_CHOICE
    ]
    return offered[:_MAX_CHOICES]


def _option(data: Json, name: str) -> str:
    return next((str(option["value"]) for option in data.get("options", []) if option["name"] == name), "")


def _focused(data: Json) -> str:
    return next((option["name"] for option in data.get("options", []) if option.get("focused")), "action")
