"""`taskbell run` says why a command failed, and clears the percentage of a bar that is over."""

import asyncio

from tests.fakes.waiting import until


async def test_the_error_has_a_cause_from_far_before_the_end(home):
    script = "seq 20000; echo 'fatal: the orders table is locked'; seq 20000; exit 3"
    assert (await home.cli("run", "--", "sh", "-c", script)).code == 3
    assert "\n…\n20000\nfatal: the orders table is locked\n…\n" in (await home.tasks())[0]["error"]


async def test_the_percentage_is_cleared_when_the_bar_is_over(home):
    await home.serve()
    script = r"printf '\r 40%%|####  |'; read line; printf '\r100%%|######|\ncompiling\n'; read line"
    shell = asyncio.create_task(home.shell(f'mkfifo in; taskbell run -- sh -c "{script}" < in'))
    await until((home.path / "in").exists)
    with await asyncio.to_thread((home.path / "in").open, "w", buffering=1) as keys:
        await home.task_where(percent=40)
        keys.write("\n")
        assert "percent" not in await home.task_where(progressSummary="compiling")
        keys.write("\n")
    assert (await shell).code == 0
