"""What every adapter promises about connecting, outages, tokens and stopping."""

import asyncio
import gc
import traceback

import pytest

from adapters.contract import ConnectError, Failure
from tests.adapters.harness import PLATFORMS, AdapterHarness, failure_of
from tests.fakes.waiting import until


@pytest.fixture(params=PLATFORMS)
async def fake(request):
    async with PLATFORMS[request.param].fake() as fake:
        yield fake


def token_keys(fake):
    return [key for key in fake.settings() if key.endswith("token")]


async def test_a_wrong_token_needs_a_fix_and_is_never_quoted(fake):
    secret = "123:wrong-" + "secret"
    for key in token_keys(fake):
        harness = AdapterHarness(fake, **{key: secret})
        with pytest.raises(ConnectError, match=f"account's {key}") as caught:
            await harness.adapter.run(harness.host)
        assert caught.value.needs_fix
        assert secret not in "".join(traceback.format_exception(caught.value))
        assert [check_result.fix for check_result in await harness.adapter.check() if check_result.fix] == [
            str(caught.value)
        ]


async def test_a_revoked_token_ends_the_run_and_leaves_the_result_waiting(harness):
    harness.fake.revoke()
    assert (await failure_of(harness.send(harness.chat))).failure is Failure.TRANSIENT
    with pytest.raises(ConnectError) as caught:
        await harness.run
    assert caught.value.needs_fix


async def test_a_platform_that_is_down_at_the_start_can_be_tried_again(fake):
    harness = AdapterHarness(fake)
    await fake.go_down()
    with pytest.raises(ConnectError, match="cannot reach") as caught:
        await harness.adapter.run(harness.host)
    assert not caught.value.needs_fix
    assert all("network" in check_result.fix for check_result in await harness.adapter.check())
    await fake.come_back()
    async with harness:
        assert await fake.command(harness.user, harness.user)


async def test_an_outage_is_trouble_and_then_mends_itself(harness):
    await harness.fake.go_down()
    await until(lambda: harness.host.states[-1] != "ready")
    await harness.fake.come_back()
    await until(lambda: harness.host.states[-1] == "ready")
    assert await harness.fake.command(harness.user, harness.user)


async def test_a_check_finds_nothing_to_fix_and_disturbs_nothing(harness):
    check_results = await AdapterHarness(harness.fake).adapter.check()
    assert check_results[0].finding.lower().startswith("signed in as @taskbell")
    assert [check_result.fix for check_result in check_results if check_result.fix] == []
    assert (harness.fake.posts, harness.host.states) == ([], ["ready"])


async def test_two_accounts_keep_apart(harness):
    async with AdapterHarness(harness.fake, "work") as work:
        assert (await work.send(work.user)).account == "work"
        assert (await harness.fake.command(work.user, work.user, account="work")).account == "work"
    assert [str(inbound.place) for inbound in work.host.heard] == [f"{work.user}@work"]
    assert harness.host.heard == []


async def test_cancelling_leaves_no_task_and_nothing_open(fake, recwarn):
    gc.collect()
    recwarn.clear()
    before = asyncio.all_tasks()
    async with AdapterHarness(fake) as harness:
        await harness.send(harness.user)
        await fake.command(harness.chat, harness.user, "slow", wait=False)
        await until(lambda: harness.host.heard)
    assert harness.run.cancelled()
    await until(lambda: asyncio.all_tasks() <= before)
    harness.adapter = harness.run = None
    gc.collect()
    # anyio drops a socket that is cancelled while it connects, and Telegram's poll may be doing just that.
    left_open = [str(warning.message) for warning in recwarn if warning.category is ResourceWarning]
    assert len(left_open) <= (fake.name == "telegram"), left_open
