"""`taskbell init`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from adapters.registry import PLATFORMS
from bot.cli import common, completion
from bot.cli.people import as_listed
from bot.settings.model import person_id, person_name
from ledger.addresses import DEFAULT_ACCOUNT

if TYPE_CHECKING:
    _PlatformName = str
else:
    _PlatformName = Literal[*(name for name, platform in PLATFORMS.items() if platform.guide)]


def init(
    platform: Annotated[_PlatformName | None, typer.Option(help="The platform.")] = None,
    token: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The bot token. Other users can see flags: prefer TELEGRAM_BOT_TOKEN etc."),
    ] = None,
    app_token: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Slack's app token, or SLACK_APP_TOKEN.")
    ] = None,
    user: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Your id, such as telegram:111. Skips the code exchange.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="PERSON", help="Your name. By default, the owner's.", autocompletion=completion.people
        ),
    ] = None,
    account: Annotated[str, typer.Option(metavar="NAME", help="For a second bot on a platform.")] = DEFAULT_ACCOUNT,
    api_url: Annotated[str | None, typer.Option(metavar="URL", help="Another server for the platform's API.")] = None,
    gateway_url: Annotated[str | None, typer.Option(metavar="URL", help="Another Discord gateway.")] = None,
    manifest: Annotated[bool, typer.Option("--manifest", help="Only print the Slack app's manifest.")] = False,
) -> None:
    """Set up a bot, from its token to a test notice. Run it again for another platform or a new token."""
    from bot.setup import wizard

    if manifest:
        print(wizard.manifest(platform), end="")
        return
    settings = common.settings()
    answers = wizard.Answers(
        platform,
        account,
        token,
        app_token,
        api_url,
        gateway_url,
        name and common.parsed(person_name, as_listed(name, settings.rules.people), "--name"),
        common.parsed(person_id, user, "--id") if user else None,
    )
    try:
        wizard.set_up(settings, answers)
    except (KeyboardInterrupt, EOFError):
        print(flush=True)
        common.warn("Stopped. Run `taskbell init` again to go on.")
        raise typer.Exit(130) from None
