"""Get an account's tokens, and have the platform check each at once."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from adapters.contract import Adapter, CheckResult
from bot import platforms
from bot.errors import CommandError, SettingsError
from bot.settings.loading import TOKEN_VARIABLES
from bot.settings.model import Settings
from bot.settings.tables import Table
from bot.setup import prompts
from bot.setup.guides import GUIDES, TokenGuide
from bot.validation import describe
from ledger.addresses import DEFAULT_ACCOUNT


@dataclass
class Draft:
    """An account that is being set up: `values` go on top of what the settings say of it."""

    settings: Settings
    platform: str
    account: str
    values: dict[str, str] = field(repr=False)

    def value(self, key: str) -> str:
        return self.values.get(key) or getattr(self._accounts.get(self.account), key, "")

    def variable_for(self, key: str) -> str | None:
        variables = {place: variable for variable, place in TOKEN_VARIABLES.items()}
        return variables[self.platform, key] if self.account == DEFAULT_ACCOUNT else None

    def adapter(self) -> Adapter:
        accounts = {name: dict(account) for name, account in self._accounts.items()}
        accounts[self.account] = accounts.get(self.account, {}) | self.values
        try:
            drafted = Settings.model_validate({self.platform: accounts})
        except ValidationError as error:
            raise SettingsError(describe(error.errors())) from None
        return platforms.adapters_for(drafted)[self.platform, self.account]

    @property
    def _accounts(self) -> Mapping[str, Table]:
        accounts: Mapping[str, Table] = getattr(self.settings, self.platform)
        return accounts


def settle_tokens(draft: Draft) -> None:
    draft.adapter()  # A bad flag is not the fault of a token that is typed later.
    check_results: Sequence[CheckResult] = ()
    for guide in GUIDES[draft.platform].tokens:
        check_results = _settle(draft, guide)
    for check_result in platforms.relevant(check_results, draft.settings, (draft.platform, draft.account)):
        print(_shown(check_result))


def _settle(draft: Draft, guide: TokenGuide) -> Sequence[CheckResult]:
    variable, token = draft.variable_for(guide.key), draft.value(guide.key)
    in_environment = os.environ.get(variable or "", "").strip()
    if not token:
        flag = "--app-token" if guide.key == "app_token" else "--token"
        prompts.require_terminal(f"Pass {flag}" + (f", or set {variable}" if variable else ""))
        print(f"\n{guide.where}")
    elif prompts.is_interactive() and not (guide.key in draft.values or in_environment):
        token = prompts.secret(f"Paste a new {guide.name}, or press Enter to keep the present one") or token
    while True:
        while not token:
            token = prompts.secret(f"Paste the {guide.name} (it stays hidden)")
        draft.values[guide.key] = token
        try:
            check_results = asyncio.run(draft.adapter().check())
        except SettingsError as error:
            check_results = [CheckResult(f"That is no usable {guide.name}", str(error), guide.name)]
        failure = next(
            (check_result for check_result in check_results if check_result.failed_token == guide.name), None
        )
        if failure is None:
            break
        if not prompts.is_interactive():
            raise CommandError(f"{failure.finding}. {failure.fix}")
        print(_shown(failure))
        token = prompts.secret(f"Paste the {guide.name} again, or press Enter to try the same") or token
    if in_environment not in ("", token):
        print(f"! {variable} holds another token, and wins over the settings. Unset it.")
    return check_results


def _shown(check_result: CheckResult) -> str:
    return f"✗ {check_result.finding}\n  {check_result.fix}" if check_result.fix else f"✓ {check_result.finding}"
