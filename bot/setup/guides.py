"""What a newcomer is told about each platform."""

from dataclasses import dataclass
from importlib.resources import files


@dataclass(frozen=True)
class TokenGuide:
    key: str  # In the account's settings.
    name: str  # As the adapter's checkups call it.
    where: str


@dataclass(frozen=True)
class Guide:
    tokens: tuple[TokenGuide, ...]
    first_message: str


def slack_manifest() -> str:
    return files("adapters.slack").joinpath("manifest.yaml").read_text(encoding="utf-8")


GUIDES = {
    "telegram": Guide(
        (TokenGuide("token", "bot token", "Send /newbot to https://t.me/BotFather. It answers with a token."),),
        "Open https://t.me/{bot} and press Start, or send the bot any message.",
    ),
    "slack": Guide(
        (
            TokenGuide(
                "bot_token",
                "bot token",
                f"{slack_manifest()}\n"
                "At https://api.slack.com/apps choose Create New App, From a manifest, and paste the YAML above.\n"
                "Install the app, and copy the xoxb- token from OAuth & Permissions.",
            ),
            TokenGuide(
                "app_token",
                "app token",
                "Under Basic Information, make an app-level token (xapp-) with the scope connections:write.",
            ),
        ),
        "In Slack, open {bot} under Apps, and send it any message.",
    ),
    "discord": Guide(
        (
            TokenGuide(
                "token",
                "bot token",
                "At https://discord.com/developers/applications make an application, and use Reset Token on its\n"
                "Bot page. Leave the privileged intents off.",
            ),
        ),
        "In your server's member list, pick {bot}, and send it any direct message.",
    ),
}
