"""Apprise's addresses, settings and abilities. Each account is one destination, and is only sent to."""

from typing import TYPE_CHECKING

from adapters.spec import Abilities, Platform, Token
from ledger.addresses import ACCOUNT_PATTERN, Grammar

if TYPE_CHECKING:
    from adapters.apprise.adapter import AppriseAdapter


def _load_adapter() -> "type[AppriseAdapter]":
    from adapters.apprise.adapter import AppriseAdapter

    return AppriseAdapter


PLATFORM = Platform(
    title="Apprise",
    grammar=Grammar(to=ACCOUNT_PATTERN, examples="apprise:NAME", shared_prefix="", names_account=True),
    load_adapter=_load_adapter,
    tokens=(Token("url", "URL"),),
    abilities=Abilities(receives=False),
)
