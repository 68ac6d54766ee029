"""`[jobs.NAME] on`, with the nodes played by the test."""

from dataclasses import replace

import pytest

from bot.operations.access import CONTROL_UI
from bot.operations.retry import retry
from bot.runtimes import jobs
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger import nodes
from ledger.errors import Conflict, Invalid
from ledger.flows.lookup import find_task_or_flow
from ledger.maintenance import downtime
from ledger.people.history import TERMINAL
from ledger.tasks import attempts, creation, leases
from ledger.tasks.creation import NewTask
from ledger.tasks.ownership import Requester
from ledger.tasks.records import Status
from ledger.timing import MINUTE, SECOND
from tests.support.home import PEOPLE

ASKED = NewTask("asked", Requester())


@pytest.fixture
def settings(home):
    (home.state / "ship.yaml").write_text("steps: [{id: ship, run: echo Shipped}]")
    on = {"command": "make", "cwd": "site", "on": "build"}
    home.configure(jobs={"make": on, "ship": {"flow": "ship.yaml", "on": "build:/state"}}, **PEOPLE)
    return SettingsProvider(StateFolder(home.state))


async def act_as(ledger, host):
    ledger.current_rules = replace(ledger.current_rules, node=f"{host}:/state")
    await ledger.write(downtime.check_in, nodes.NodeStatus(f"{host}:/state", host, 1))


@pytest.mark.parametrize("name", ["make", "ship"])
async def test_only_the_named_node_may_start_it(ledger, settings, name):
    for host in ("build", "web"):
        await act_as(ledger, host)
    await ledger.write(jobs.submit, await jobs.prepare(settings, name, {}), ASKED, TERMINAL)
    assert await ledger.read(attempts.ready) == []
    await act_as(ledger, "build")
    assert len(await ledger.read(attempts.ready)) == 1


async def test_its_folder_is_found_on_the_node_that_runs_it(settings, home, tmp_path):
    command, _ = (await jobs.prepare(settings, "make", {})).work
    other = SettingsProvider(StateFolder(tmp_path / "other"))
    assert jobs.localised(other, command).cwd == str(tmp_path / "other/site")
    (step,) = (await jobs.prepare(settings, "ship", {})).work.steps
    assert jobs.localised(other, step.launch).cwd == str(tmp_path / "other")


async def test_a_node_without_the_step_file_says_that_it_needs_a_copy(settings, home):
    (home.state / "ship.yaml").unlink()
    with pytest.raises(Invalid, match="every node needs a copy"):
        await jobs.prepare(settings, "ship", {})


@pytest.mark.parametrize("name", ["make", "ship"])
async def test_a_retry_never_goes_to_another_node(ledger, simulator, settings, name):
    await act_as(ledger, "build")
    started = await ledger.write(jobs.submit, await jobs.prepare(settings, name, {}), ASKED, TERMINAL)
    await simulator.run_next(Status.FAILED)
    await simulator.tick()
    for _ in range(32):
        ledger.skip(10 * SECOND)
        await act_as(ledger, "web")
    with pytest.raises(Conflict, match=r"runs only on build.*, which is away"):
        await retry(ledger, settings, CONTROL_UI, started.ref, find_task_or_flow)
    await act_as(ledger, "build")
    await retry(ledger, settings, CONTROL_UI, started.ref, find_task_or_flow)
    assert len(await ledger.read(attempts.ready)) == 1
    await act_as(ledger, "web")
    assert await ledger.read(attempts.ready) == []


async def test_whoever_asks_is_told_that_the_node_is_unknown_or_away(ledger, settings):
    job = await jobs.prepare(settings, "make", {})
    await act_as(ledger, "web")
    with pytest.raises(Conflict, match="runs only on build, which has never served"):
        await ledger.write(jobs.submit, job, ASKED)
    await act_as(ledger, "build")
    ledger.skip(MINUTE)
    await act_as(ledger, "web")
    with pytest.raises(Conflict, match="runs only on build, which is away"):
        await ledger.write(jobs.submit, job, ASKED)


@pytest.mark.parametrize("has_served", [True, False])
async def test_a_scheduled_run_waits_for_its_node_and_is_then_lost(ledger, settings, has_served):
    if has_served:
        await act_as(ledger, "build")
        ledger.skip(MINUTE)
    await act_as(ledger, "web")
    task = await ledger.write(creation.create, replace(ASKED, launch=(await jobs.prepare(settings, "make", {})).work))
    assert await ledger.events(task) == ["created", "waiting"]
    for _ in range(32):
        assert await ledger.read(attempts.ready) == []
        ledger.skip(10 * SECOND)
        await act_as(ledger, "web")
    await ledger.write(leases.end_on_gone_nodes)
    task = await ledger.fresh(task)
    assert (task.status, task.error.startswith("The node build")) == ("lost", True)
