"""A command's whole line is shown only to its requester, in their own DM."""

import pytest

from adapters.contract import Inbound
from bot.chat.claim import Claim
from bot.chat.dispatcher import Dispatcher
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Address
from ledger.tasks.creation import Lease

ME, ANA, GROUP = "telegram:111", "telegram:222", "telegram:-100123"


@pytest.mark.parametrize(("place", "sender", "output"), [(ANA, ANA, "$ make all"), (GROUP, ANA, ""), (ME, ME, "")])
async def test_who_sees_the_command_line(sqlite_ledger, tmp_path, place, sender, output):
    task = await sqlite_ledger.new("make all", GROUP, label="Build", requester="ana", lease=Lease(60_000, pid=1))
    settings = SettingsProvider(StateFolder(tmp_path), "")
    dispatcher = Dispatcher(settings, sqlite_ledger, Claim(settings, sqlite_ledger))
    inbound = Inbound("1", Address.parse(place), Address.parse(sender), f"show {task.task_id}")
    card = (await dispatcher.handle(None, inbound)).card
    assert (card.ref, card.output) == (task.task_id, output)
