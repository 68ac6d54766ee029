"""One Slack app in one workspace."""

from collections.abc import Sequence

from adapters.calls import failed_check_result
from adapters.connection import Connection
from adapters.contract import Card, CheckResult, Host, PlatformLimits, Rate, SendError, Upload
from adapters.slack.inbound import Reader
from adapters.slack.listeners import Listeners
from adapters.slack.socket_mode import SocketMode
from adapters.slack.web import Web
from ledger.addresses import Address

# The same as in config/slack-manifest.yaml, each with what needs it.
SCOPES = {
    "app_mentions:read": "commands in threads",
    "channels:history": "reading back in public channels",
    "chat:write": "posting",
    "commands": "the slash command",
    "files:write": "logs and attachments",
    "groups:history": "reading back in private channels",
    "im:history": "commands and reading back in DMs",
    "im:write": "files and reading back in DMs",
    "mpim:history": "reading back in group DMs",
}


class SlackAdapter:
    limits = PlatformLimits(
        per_chat=(Rate(1, 1),), edits_per_account=(Rate(50, 60),), finds_messages=True, holds_uploads_apart=True
    )

    def __init__(
        self,
        account: str,
        *,
        bot_token: str,
        app_token: str,
        api_url: str = "https://slack.com/api",
        command: str = "/tasks",
    ) -> None:
        self._account = account
        self._command = command
        self._web = Web(bot_token.strip(), api_url, command)
        self._socket_mode = SocketMode(app_token.strip(), api_url)

    async def run(self, host: Host) -> None:
        connection = Connection(f"slack.{self._account}", host, self._web.guard)
        await connection.serve(self._receive(connection))

    async def send(self, address: Address, card: Card, key: str) -> str:
        return await self._web.post(address, card, key)

    async def edit(self, address: Address, message_id: str, card: Card) -> None:
        await self._web.update(address, message_id, card)

    async def upload(self, address: Address, upload: Upload, key: str) -> str:
        return await self._web.upload(address, upload)

    async def find(self, address: Address, key: str, since: int) -> str | None:
        return await self._web.find(address, key, since)

    async def check(self) -> Sequence[CheckResult]:
        return [*await self._check_bot_token(), await self._check_app_token()]

    async def _receive(self, connection: Connection) -> None:
        bot = await self._web.identify()
        listeners = Listeners(connection, self._web, Reader(self._account, bot.user_id, self._command))
        await self._socket_mode.listen(connection, f"@{bot.name}", listeners.dispatch)

    async def _check_bot_token(self) -> list[CheckResult]:
        try:
            bot = await self._web.identify()
        except SendError as error:
            return [failed_check_result("bot token", error)]
        return [CheckResult(f"Signed in as @{bot.name}")] + [
            CheckResult(
                f"The scope {scope} is missing, for {purpose}",
                f"Add {scope} under OAuth & Permissions at https://api.slack.com/apps, and reinstall the app.",
            )
            for scope, purpose in SCOPES.items()
            if bot.scopes is not None and scope not in bot.scopes
        ]

    async def _check_app_token(self) -> CheckResult:
        try:
            await self._socket_mode.new_url()
        except SendError as error:
            return failed_check_result("app token", error)
        return CheckResult("The app token opens Socket Mode")
