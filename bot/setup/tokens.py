"""Get an account's tokens, and have the platform check each at once."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import ValidationError

from adapters.contract import Adapter, CheckResult
from adapters.registry import PLATFORMS
from adapters.spec import Platform, Token
from bot.errors import CommandError, SettingsError
from bot.settings import platforms
from bot.settings.model import Settings
from bot.setup import prompts
from bot.validation import describe
from ledger.addresses import DEFAULT_ACCOUNT


@dataclass
class Draft:
    """An account that is being set up: `values` go on top of what the settings say of it."""

    settings: Settings
    platform: str
    account: str
    values: dict[str, str] = field(repr=False)

    @property
    def spec(self) -> Platform:
        return PLATFORMS[self.platform]

    def value(self, key: str) -> str:
        return self.values.get(key) or self.settings.accounts.get((self.platform, self.account), {}).get(key) or ""

    def adapter(self) -> Adapter:
        accounts = self.settings.accounts_on(self.platform)
        accounts[self.account] = accounts.get(self.account, {}) | self.values
        try:
            drafted = Settings.model_validate({self.platform: accounts})
        except ValidationError as error:
            raise SettingsError(describe(error.errors())) from None
        return platforms.adapters_for(drafted)[self.platform, self.account]


def flag_for(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def collect_tokens(draft: Draft) -> None:
    """Put a working value for each of the platform's tokens in the draft, and print what the checks found."""
    draft.adapter()  # A bad flag is not the fault of a token that is typed later.
    check_results: Sequence[CheckResult] = ()
    for wanted in draft.spec.tokens:
        check_results = _ask_until_accepted(draft, wanted)
    for check_result in platforms.relevant(check_results, draft.settings, (draft.platform, draft.account)):
        print(_shown(check_result))


def _ask_until_accepted(draft: Draft, wanted: Token) -> Sequence[CheckResult]:
    variable, token = wanted.variable if draft.account == DEFAULT_ACCOUNT else None, draft.value(wanted.key)
    in_environment = os.environ.get(variable or "", "").strip()
    if not token:
        is_first = wanted == draft.spec.tokens[0]
        flag = "--token" if is_first else flag_for(wanted.key)
        prompts.require_terminal(f"Pass {flag}" + (f", or set {variable}" if variable else ""))
        if is_first and draft.spec.guide and draft.spec.guide.manifest:
            print(f"\n{draft.spec.guide.manifest.read_text(encoding='utf-8')}", end="")
        print(f"\n{wanted.where}")
    elif prompts.is_interactive() and not (wanted.key in draft.values or in_environment):
        token = prompts.secret(f"Paste a new {wanted.name}, or press Enter to keep the present one") or token
    while True:
        while not token:
            token = prompts.secret(f"Paste the {wanted.name} (it stays hidden)")
        draft.values[wanted.key] = token
        try:
            check_results = asyncio.run(draft.adapter().check())
        except SettingsError as error:
            check_results = [CheckResult(f"That is no usable {wanted.name}", str(error), wanted.name)]
        failure = next(
            (check_result for check_result in check_results if check_result.failed_token == wanted.name), None
        )
        if failure is None:
            break
        if not prompts.is_interactive():
            raise CommandError(f"{failure.finding}. {failure.fix}")
        print(_shown(failure))
        token = prompts.secret(f"Paste the {wanted.name} again, or press Enter to try the same") or token
    if in_environment not in ("", token):
        print(f"! {variable} holds another token, and wins over the settings. Unset it.")
    return check_results


def _shown(check_result: CheckResult) -> str:
    return f"✗ {check_result.finding}\n  {check_result.fix}" if check_result.fix else f"✓ {check_result.finding}"
