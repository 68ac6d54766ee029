"""What every adapter promises about connecting, outages, tokens and stopping."""

import asyncio
import gc
import traceback

import pytest

from adapters.contract import ConnectError, Failure
from tests.adapters.harness import PLATFORMS, Bench, failure_of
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
        bench = Bench(fake, **{key: secret})
        with pytest.raises(ConnectError, match=f"account's {key}") as caught:
            await bench.adapter.run(bench.host)
        assert caught.value.needs_fix
        assert secret not in "".join(traceback.format_exception(caught.value))
        assert [checkup.fix for checkup in await bench.adapter.check() if checkup.fix] == [str(caught.value)]


async def test_a_revoked_token_ends_the_run_and_leaves_the_result_waiting(bench):
    bench.fake.revoke()
    assert (await failure_of(bench.send(bench.chat))).failure is Failure.TRANSIENT
    with pytest.raises(ConnectError) as caught:
        await bench.run
    assert caught.value.needs_fix


async def test_a_platform_that_is_down_at_the_start_can_be_tried_again(fake):
    bench = Bench(fake)
    await fake.go_down()
    with pytest.raises(ConnectError, match="cannot reach") as caught:
        await bench.adapter.run(bench.host)
    assert not caught.value.needs_fix
    assert all("network" in checkup.fix for checkup in await bench.adapter.check())
    await fake.come_back()
    async with bench:
        assert await fake.command(bench.user, bench.user)


async def test_an_outage_is_trouble_and_then_mends_itself(bench):
    await bench.fake.go_down()
    await until(lambda: bench.host.states[-1] != "ready")
    await bench.fake.come_back()
    await until(lambda: bench.host.states[-1] == "ready")
    assert await bench.fake.command(bench.user, bench.user)


async def test_a_check_finds_nothing_to_fix_and_disturbs_nothing(bench):
    checkups = await Bench(bench.fake).adapter.check()
    assert checkups[0].finding.lower().startswith("signed in as @taskbell")
    assert [checkup.fix for checkup in checkups if checkup.fix] == []
    assert (bench.fake.posts, bench.host.states) == ([], ["ready"])


async def test_two_accounts_keep_apart(bench):
    async with Bench(bench.fake, "work") as work:
        assert (await work.send(work.user)).account == "work"
        assert (await bench.fake.command(work.user, work.user, account="work")).account == "work"
    assert [str(inbound.place) for inbound in work.host.heard] == [f"{work.user}@work"]
    assert bench.host.heard == []


async def test_cancelling_leaves_no_task_and_nothing_open(fake, recwarn):
    gc.collect()
    recwarn.clear()
    before = asyncio.all_tasks()
    async with Bench(fake) as bench:
        await bench.send(bench.user)
        await fake.command(bench.chat, bench.user, "slow", wait=False)
        await until(lambda: bench.host.heard)
    assert bench.run.cancelled()
    await until(lambda: asyncio.all_tasks() <= before)
    bench.adapter = bench.run = None
    gc.collect()
    # anyio drops a socket that is cancelled while it connects, and Telegram's poll may be doing just that.
    left_open = [str(warning.message) for warning in recwarn if warning.category is ResourceWarning]
    assert len(left_open) <= (fake.name == "telegram"), left_open
