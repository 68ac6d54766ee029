"""Slack's addresses, settings, set-up guide and abilities."""

from pathlib import Path
from typing import TYPE_CHECKING

from adapters.spec import Abilities, Guide, Option, Platform, Token
from ledger.addresses import Grammar

if TYPE_CHECKING:
    from adapters.slack.adapter import SlackAdapter


def _load_adapter() -> "type[SlackAdapter]":
    from adapters.slack.adapter import SlackAdapter

    return SlackAdapter


PLATFORM = Platform(
    title="Slack",
    grammar=Grammar(
        to=r"(user|channel):[A-Z][A-Z0-9]{1,30}",
        examples="slack:user:U1, slack:channel:C1 or slack:channel:C1:thread:171.001 (ids, not names)",
        person_example="slack:user:U1",
        is_labelled=True,
        has_capital_ids=True,
        thread=r"[0-9]{1,12}\.[0-9]{1,9}",
        board_includes_threads=True,
    ),
    load_adapter=_load_adapter,
    tokens=(
        Token(
            "bot_token",
            "bot token",
            "SLACK_BOT_TOKEN",
            "At https://api.slack.com/apps choose Create New App, From a manifest, and paste the YAML above.\n"
            "Install the app, and copy the xoxb- token from OAuth & Permissions.",
        ),
        Token(
            "app_token",
            "app token",
            "SLACK_APP_TOKEN",
            "Under Basic Information, make an app-level token (xapp-) with the scope connections:write.",
        ),
    ),
    options=(
        Option("api_url", "https://slack.com/api", is_url=True),
        Option("command", "/tasks", pattern=r"/[a-z0-9_-]{1,31}", hint="Write it like /tasks."),
    ),
    guide=Guide("In Slack, open {bot} under Apps, and send it any message.", Path(__file__).with_name("manifest.yaml")),
    abilities=Abilities(replies_in_threads=False),
    sdk_loggers=("slack_bolt", "slack_sdk"),
)
