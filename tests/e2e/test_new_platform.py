"""A platform is one folder and one line in the registry: these tests add a send-only one to a copy of adapters/."""

import shutil
from pathlib import Path

import pytest

from tests.fakes.waiting import until

SPEC = """
from adapters.spec import Abilities, Option, Platform, Token
from ledger.addresses import ACCOUNT_PATTERN, Grammar


def load_adapter():
    from adapters.pager.adapter import PagerAdapter

    return PagerAdapter


PLATFORM = Platform(
    title="Pager",
    grammar=Grammar(ACCOUNT_PATTERN, "pager:NAME", shared_prefix="", names_account=True),
    load_adapter=load_adapter,
    tokens=(Token("key", "key", "PAGER_KEY"),),
    options=(Option("file", "pages.txt"),),
    abilities=Abilities(receives=False),
)
"""
ADAPTER = """
import asyncio

from adapters.contract import CheckResult, PlatformLimits


class PagerAdapter:
    limits = PlatformLimits()

    def __init__(self, account, *, key, file):
        self._file = file

    async def run(self, host):
        host.ready("a pager")
        await asyncio.Future()

    async def send(self, address, card, key):
        with open(self._file, "a") as pages:
            print(address, card.title, card.text, file=pages)
        return key

    async def check(self):
        return [CheckResult("The pager is on")]
"""


@pytest.fixture
def home(home):
    adapters = shutil.copytree(Path(__file__).parents[2] / "adapters", home.path / "source" / "adapters")
    (adapters / "pager").mkdir()
    for name, text in (("__init__.py", ""), ("spec.py", SPEC), ("adapter.py", ADAPTER)):
        (adapters / "pager" / name).write_text(text)
    registry = adapters / "registry.py"
    registry.write_text(registry.read_text().replace('    "discord",\n', '    "discord",\n    "pager",\n'))
    home.env["PYTHONPATH"] = str(adapters.parent)
    return home


async def test_a_result_is_delivered_to_a_new_platform(home):
    home.configure(pager={"night": {"key": "hush-hush", "file": "night.txt"}, "day": {"key": "other-key"}})
    await home.serve()
    await home.complete("Backup", {"status": "failed", "summary": "hush-hush was refused"}, to="pager:Night")
    task = await home.task_where(deliveryStatus="delivered")
    assert task["ownerKey"] == "agent:main:pager:group:night"
    (page,) = (await until((home.path / "night.txt").read_text)).splitlines()
    assert page.startswith("pager:night ")
    assert "Backup" in page
    assert "[secret] was refused" in page
    assert not (home.path / "pages.txt").exists()
    assert "claim" not in home.log

    refused = await home.api.post("/v1/tasks", json={"task": "work", "to": "pager:two words"})
    assert "Write it like pager:NAME" in refused.text


async def test_a_new_platforms_settings_are_read_and_checked(home):
    home.configure(pager={"night": {}})
    report = (await home.cli("doctor", env={"PAGER_KEY": "from-the-environment"})).out
    assert "pager@default: The pager is on" in report
    assert "It has no key. Add one under [pager.night]." in report

    home.configure(pager={"night": {"fiel": "x"}})
    (await home.cli("people", "list")).refused(2, "pager.night", "Did you mean file?")
