"""Patterns and step files are handled before the write, and a refused command leaves only its arrival."""

import asyncio
import threading
from dataclasses import replace

import pytest
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from adapters.contract import Inbound
from bot.chat.claim import Claim
from bot.chat.commands import registry
from bot.chat.commands.request import Action
from bot.chat.dispatcher import Dispatcher
from bot.errors import SettingsError
from bot.runtimes import cron
from bot.runtimes.step_files import loading, tree
from bot.service.scheduler import Scheduler
from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.addresses import Address
from ledger.cron import jobs
from ledger.cron.jobs import CronJob, Payload, PayloadKind
from ledger.cron.schedule import Schedule
from ledger.delivery import inbound, system_events
from ledger.errors import Conflict, Invalid
from ledger.tasks import records as tasks
from tests.fakes.waiting import until

ME = Address.parse("telegram:111")
SETTINGS = r"""
[jobs.say]
command = "true"
params.words = {pattern = '(\w+ ?)+', default = "a"}
params.letters = {pattern = '(a|aa)+', default = "a"}
[jobs.load]
command = "true"
params.db_password = {pattern = '.+'}
params.api_token = {choices = ["correct-horse"], default = "correct-horse"}
params.table = {choices = ["users"], default = "users"}
[jobs.release]
flow = "release.yaml"
"""


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "release.yaml").write_text("steps: [{id: a, run: x}]")
    return SettingsProvider(StateFolder(tmp_path), SETTINGS)


@pytest.fixture
def send(settings, sqlite_ledger):
    dispatcher = Dispatcher(settings, sqlite_ledger, Claim(settings, sqlite_ledger))

    async def send(command, message_id=None):
        reply = await dispatcher.handle(None, Inbound(message_id or command, ME, ME, command))
        return reply and reply.card

    return send


@pytest.fixture
def hung_mount(monkeypatch):
    reached, mended, read_text = threading.Event(), threading.Event(), tree.read_text

    def hang(path):
        reached.set()
        mended.wait()
        return read_text(path)

    monkeypatch.setattr(tree, "read_text", hang)
    yield reached, mended
    mended.set()


@pytest.mark.parametrize(
    ("typed", "refusal"),
    [
        ("words=alpha bravo charlie delta echo foxtrot golf hotel india juliet!", "words must match the pattern"),
        (f"letters={'a' * 200}!", "took too long"),
    ],
    ids=range(2),
)
async def test_a_pattern_that_backtracks_gives_a_refusal(send, sqlite_ledger, typed, refusal):
    assert refusal in (await send(f"run say {typed}")).text
    assert await send(f"run say {typed}") is None
    assert await sqlite_ledger.read(tasks.select, "TRUE") == []


@pytest.mark.parametrize(
    ("parameter", "message"),
    [
        ("{pattern = '(a{1000}){1000}'}", "limit of 50,000"),
        ("{pattern = 'a{50001}'}", "limit of 50,000"),
        ("{pattern = 'a{99999999999999}'}", "not a regular expression"),
        (f"{{pattern = '(a|aa)+', default = '{'a' * 200}!'}}", "took too long"),
    ],
    ids=range(4),
)
def test_a_pattern_cannot_stall_the_reading_of_the_settings(tmp_path, parameter, message):
    with pytest.raises(SettingsError, match=message):
        SettingsProvider(StateFolder(tmp_path), f"[jobs.say]\ncommand = 'true'\nparams.a = {parameter}")


async def test_others_are_served_while_a_step_file_is_read(send, hung_mount):
    reached, mended = hung_mount
    waiting = asyncio.create_task(send("run release"))
    await until(reached.is_set)
    assert "Starting say" in (await send("run say")).text
    mended.set()
    assert "Starting release" in (await waiting).text


async def test_a_step_file_that_does_not_come_is_given_up_until_it_does(send, hung_mount, monkeypatch):
    reached, mended = hung_mount
    with monkeypatch.context() as patch:
        patch.setattr(loading, "READ_SECONDS", 0.01)
        assert "could not be read within" in (await send("run release", "1")).text
    await until(reached.is_set)
    reached.clear()
    assert ("could not be read within" in (await send("run release", "2")).text, reached.is_set()) == (True, False)
    mended.set()
    ids = map(str, range(3, 10**6))

    async def starts():
        return "Starting release" in (await send("run release", next(ids))).text

    await until(starts)


async def test_a_cron_job_edited_while_it_was_prepared_does_not_run_its_earlier_work(settings, sqlite_ledger):
    ledger, payload = sqlite_ledger, Payload(PayloadKind.COMMAND, "earlier", "/")
    job = await ledger.write(
        jobs.save, CronJob("a", Schedule("UTC", start=ledger.clock() + 1000), payload, "me", 60_000)
    )
    edited = await ledger.write(jobs.save, replace(job, payload=replace(payload, value="later")))
    ledger.skip(1000)
    with pytest.raises(Conflict, match="changed"):
        await ledger.write(cron.run_now, await cron.prepare(settings, job))
    await cron.fire(ledger, settings, job)
    assert await ledger.read(tasks.select, "TRUE") == []
    await cron.fire(ledger, settings, edited)
    assert len(await ledger.read(tasks.select, "TRUE")) == 1


async def test_a_cron_job_whose_step_file_hangs_holds_up_no_other(settings, sqlite_ledger, hung_mount):
    ledger, (reached, mended) = sqlite_ledger, hung_mount
    for wait, kind, value in ((1, PayloadKind.JOB, "release"), (2, PayloadKind.COMMAND, "quick")):
        schedule = Schedule("UTC", start=ledger.clock() + wait)
        await ledger.write(jobs.save, CronJob(value, schedule, Payload(kind, value, "/"), "me", 60_000))
    ledger.skip(2)

    async def have_started(*names):
        return [task.title for task in await ledger.read(tasks.select, "runtime = 'cron' ORDER BY seq")] == list(names)

    scheduler = Scheduler(settings, ledger, AsyncIOScheduler(), [], lambda: True)
    await scheduler.do_what_is_due()
    await until(reached.is_set)
    await until(lambda: have_started("quick"))
    mended.set()
    await until(lambda: have_started("quick", "release"))


async def test_a_refused_command_commits_only_its_arrival(send, sqlite_ledger, monkeypatch):
    async def write_and_refuse(tx, request):
        await system_events.add(tx, "half done")
        raise Invalid("No.")

    monkeypatch.setitem(registry.ACTIONS, "half", Action(write_and_refuse, writes=True))
    assert [(await send("half")).text, await send("half")] == ["No.", None]
    assert (await sqlite_ledger.notices(), await sqlite_ledger.read(inbound.was_seen, ME, "half")) == ([], True)


async def test_a_jobs_secret_parameters_are_not_shown(send):
    started = await send("run load db_password=cat")
    assert started.text.startswith("Starting load db_password=[secret] api_token=[secret] table=users (")
    assert "correct-horse" not in str([await send("run"), await send("run load db_password=a api_token=b")])
