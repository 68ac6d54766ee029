"""A real Celery worker and Redis, reporting to the real service. Each test is several cases, since starts are slow."""

import asyncio
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from celery import Celery

from ledger.timing import DAY
from taskbell_client.celery import report_tasks
from taskbell_client.celery.options import Options
from taskbell_client.run import Endpoint, now
from taskbell_client.spool import Spool
from tests.fakes.waiting import until
from tests.support.home import finished, is_gone
from tests.support.programs import elsewhere, said, start

_CALLER = """
    import json
    from shop import *
    for line in sys.stdin:
        print(json.dumps(eval(line)))
"""


class Shop:
    """A worker, and a program that sends it tasks, on a machine of their own."""

    def __init__(self, home, redis):
        self.home = home
        self.env = elsewhere(home, home.url, home.token) | {"REDIS": f"redis+socket://{redis}", "PATIENCE": "60"}
        self.caller = None
        shutil.copy(Path(__file__).parents[1] / "support" / "celery_shop.py", home.path / "shop.py")

    async def start_worker(self, *options):
        quick = ("--concurrency=2", "--without-mingle", "--without-gossip", "--without-heartbeat")
        with (self.home.path / "worker.log").open("a") as log:
            command = ("-m", "celery", "-A", "shop", "worker", *quick, *options)
            self.worker = await self.home.spawn(*command, program=sys.executable, env=self.env, stdout=log, stderr=log)

    async def ask(self, expression):
        self.caller = self.caller or await start(self.home, _CALLER, self.env)
        self.caller.stdin.write(f"{expression}\n".encode())
        return json.loads(await said(self.caller) or pytest.fail((await finished(self.caller)).err))

    async def send(self, call):
        return await self.ask(f"{call}.id")

    async def celery_says(self, run_id, state):
        async def has_it():
            return await self.ask(f"app.backend.get_state({run_id!r})") == state

        await until(has_it, 60)

    async def task(self, run_id, **wanted):
        return await self.home.task_where(60, runId=run_id, **wanted)

    async def pid_of(self, name):
        pid = await self.home.pid_in(f"{name}.pid")
        (self.home.path / f"{name}.pid").unlink()
        return pid

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.home.database, timeout=60, isolation_level=None)) as ledger:
            return ledger.execute(statement, values).fetchall()

    def has_a_lease(self, run_id):
        return self.sql("SELECT lease_ms IS NOT NULL FROM task_runs WHERE run_id = ?", run_id) == [(1,)]

    def release(self, name):
        (self.home.path / name).touch()

    async def results_told(self):
        """Once nothing is left to send: each task's kinds of notice, by its run id."""
        await until(lambda: not list(self.home.path.glob("elsewhere/spool/*/run.json")), 60)
        sql = "SELECT run_id, group_concat(kind) FROM task_runs LEFT JOIN notices USING (task_id) GROUP BY task_id"
        return sorted(self.sql(sql))


def once_each(*run_ids):
    return sorted((run_id, "result") for run_id in run_ids)


@pytest.fixture
async def shop(machine):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        path = Path(folder, "redis")
        options = ("--port", "0", "--unixsocket", path, "--save", "")
        redis = await machine.spawn(*options, program="redis-server", stdout=subprocess.DEVNULL)
        try:
            await until(path.exists)
            yield Shop(machine, path)
        finally:
            redis.kill()  # It overwrites its environment, by which the home finds its processes.


async def test_tasks_are_shown_from_the_queue_to_their_result_and_can_be_cancelled(shop, machine, fakes):
    machine.configure(fakes["telegram"])
    await asyncio.gather(machine.serve(), shop.ask("1"))
    unwanted, export = await shop.send("touch.delay('unwanted')"), await shop.send("export.delay('hunter2')")
    flaky, patient = await shop.send("flaky.delay(0)"), await shop.send("flaky.delay(3600)")
    await shop.task(unwanted, status="queued", task="shop.touch")
    await machine.post(f"/v1/tasks/{unwanted}/cancel")

    await shop.start_worker()
    await shop.task(export, status="running", progressSummary="3 of 4", percent=75)
    waiting = "Attempt 1 failed. Retry in 3600s: OSError('the printer is on fire')"
    await shop.task(patient, status="running", progressSummary=waiting)
    assert (shop.has_a_lease(export), shop.has_a_lease(patient)) == (True, False)
    await shop.celery_says(unwanted, "REVOKED")
    assert not (machine.path / "unwanted").exists()

    shop.release("export")
    assert "shop.export" in (await fakes["telegram"].wait_for_post("telegram:111", "{'rows': 4}")).text
    failed = await shop.task(flaky, status="failed", terminalSummary="It was tried 2 times.")
    assert "OSError: the printer is on fire" in failed["error"]
    assert "in flaky" in (await machine.api.get(f"/v1/tasks/{flaky}/files/log")).text

    await shop.celery_says(await shop.send("unreported.delay()"), "SUCCESS")
    replaced = await shop.send("replaced.delay()")
    await shop.task(replaced, status="succeeded", terminalSummary="touched replacement")

    polite, deaf = await shop.send("polite.delay()"), await shop.send("deaf.delay('deaf')")
    polite_pid, deaf_pid = await shop.pid_of("polite"), await shop.pid_of("deaf")
    for run_id in (polite, deaf, patient):
        await machine.post(f"/v1/tasks/{run_id}/cancel")
    for run_id in (polite, deaf):
        await shop.celery_says(run_id, "REVOKED")
    await until(lambda: is_gone(deaf_pid))
    assert not is_gone(polite_pid)
    assert await shop.results_told() == once_each(unwanted, export, flaky, patient, replaced, polite, deaf)
    assert "hunter2" not in json.dumps(await machine.tasks()) + str([post.text for post in fakes["telegram"].posts])
    assert "Signal handler" not in (machine.path / "worker.log").read_text()


async def test_work_that_is_killed_is_told_once_unless_it_is_delivered_again(shop, machine):
    await shop.start_worker()
    await asyncio.gather(machine.serve(), shop.ask("1"))
    durable, killed = await shop.send("durable.delay()"), await shop.send("deaf.delay('killed')")
    for pid in [await shop.pid_of(name) for name in ("durable", "killed")]:
        os.kill(pid, signal.SIGKILL)
    await shop.task(killed, status="lost")
    await shop.pid_of("durable")
    assert not shop.has_a_lease(durable)
    shop.release("durable")
    await shop.task(durable, status="succeeded", terminalSummary="made it")

    slow = await shop.send("deaf.apply_async(['slow'], time_limit=1)")
    expired = await shop.send("touch.apply_async(['stale'], expires=0.001, countdown=0.01)")
    await shop.task(slow, status="timed_out", error="It ran past Celery's time limit.")
    await shop.task(expired, status="timed_out", error="It expired in the queue.")

    orphan, silent = await shop.send("deaf.delay('orphan')"), await shop.send("deaf.delay('silent')")
    pids = [await shop.pid_of(name) for name in ("orphan", "silent")]
    os.killpg(shop.worker.pid, signal.SIGKILL)
    await until(lambda: all(map(is_gone, pids)))
    # Six minutes on, with no worker started again.
    shop.sql("UPDATE task_runs SET lease_expires_at = lease_expires_at - 360000 WHERE run_id = ?", silent)
    await machine.cli("tasks", "maintenance", "--apply")
    await shop.task(silent, status="lost", error=f"Its reporter on {socket.gethostname()} stopped answering.")
    await shop.start_worker("--pool=solo")
    await shop.task(orphan, status="lost")
    assert await shop.results_told() == once_each(durable, killed, slow, expired, orphan, silent)


async def test_every_way_to_end_is_told_in_the_threads_pool(shop, machine):
    shop.env["SHOP_TOKEN"] = "hunter2-hunter2-hunter2"
    await shop.start_worker("--pool=threads", "--concurrency=4")
    await asyncio.gather(machine.serve(), shop.ask("1"))
    chain = await shop.send("(stubborn.s() | touch.si('tail')).delay().parent")
    await shop.pid_of("stubborn")
    await machine.post(f"/v1/tasks/{chain}/cancel")
    expected = {
        "fanned_out.delay()": ("succeeded", "['touched eagerly', 'touched eagerly']"),
        "quietly_retried.delay()": ("succeeded", "second"),
        "leak.delay()": ("succeeded", "x[secret]"),
        "leaves.delay()": ("failed", "SystemExit(3)"),
        "unstorable.delay()": ("failed", "the printer is on fire"),
        "app.send_task('shop.added_since')": ("failed", "does not know this task"),
    }
    sent = {await shop.send(call): outcome for call, outcome in expected.items()}
    for run_id, (status, words) in sent.items():
        task = await shop.task(run_id, status=status)
        assert words in task.get("error", task.get("terminalSummary"))

    await shop.celery_says(chain, "REVOKED")
    assert await shop.results_told() == once_each(chain, *sent)
    assert not (machine.path / "tail").exists()
    assert f"finished {chain} anyway" in (await machine.api.get(f"/v1/tasks/{chain}")).text


async def test_spawned_processes_report_progress_and_drop_what_was_cancelled(shop, machine):
    shop.env["START_METHOD"] = "spawn"
    await asyncio.gather(machine.serve(), shop.ask("1"))
    unwanted, export = await shop.send("touch.delay('unwanted')"), await shop.send("export.delay('')")
    await shop.task(unwanted, status="queued")
    await machine.post(f"/v1/tasks/{unwanted}/cancel")
    await shop.start_worker("--concurrency=1")
    await shop.pid_of("export")
    assert not (machine.path / "unwanted").exists()
    await shop.task(export, progressSummary="3 of 4")


async def test_tasks_run_while_the_service_is_away_or_hangs_and_are_told_afterwards(shop, machine):
    shop.env["PATIENCE"] = "0.1"
    await shop.start_worker("--max-tasks-per-child=2")
    while_away = await shop.send("touch.delay('away')")
    await shop.celery_says(while_away, "SUCCESS")
    patient = await shop.send("flaky.delay(3600)")
    await shop.celery_says(patient, "RETRY")
    await machine.serve()
    machine.service.send_signal(signal.SIGSTOP)
    # Were each to wait for its calls to time out, these would outlast the test's patience.
    while_hanging = [await shop.send(f"touch.delay('hanging-{number}')") for number in range(12)]
    await until(lambda: len(list(machine.path.glob("hanging-*"))) == 12, 40)
    machine.service.send_signal(signal.SIGCONT)
    for run_id in (while_away, *while_hanging):
        await shop.task(run_id, status="succeeded")
    assert await shop.results_told() == sorted([*once_each(while_away, *while_hanging), (patient, None)])
    assert "Attempt 1 failed" in (await shop.task(patient, status="running"))["progressSummary"]
    assert not shop.has_a_lease(patient)


async def test_an_id_that_is_used_again_and_a_replacement_that_fails_early_are_told(shop, machine):
    await shop.start_worker()
    await asyncio.gather(machine.serve(), shop.ask("1"))
    for name in ("first", "second"):
        await shop.send(f"touch.apply_async([{name!r}], task_id='nightly')")
        await shop.task("nightly", status="succeeded", terminalSummary=f"touched {name}")
    await shop.send("flaky.apply_async([0], task_id='nightly')")
    await shop.task("nightly", status="failed", terminalSummary="It was tried 2 times.")

    async def send_unreported(name, arguments):
        source = f"""
            from celery import Celery
            Celery(broker=os.environ["REDIS"]).send_task({name!r}, {arguments!r}, task_id="foreign")
        """
        await finished(await start(machine, source, shop.env))

    await send_unreported("shop.deaf", ["foreign"])
    await shop.task("foreign", status="running")
    os.kill(await shop.pid_of("foreign"), signal.SIGKILL)
    await shop.task("foreign", status="lost")
    assert ("foreign", "result") in await shop.results_told()
    for name in ("third", "fourth"):
        await send_unreported("shop.touch", [name])
        await shop.task("foreign", status="succeeded", terminalSummary=f"touched {name}")

    failing = [await shop.send(f"replaced_by.delay({kind!r})") for kind in ("chain", "group", "nested")]
    for run_id in failing:
        assert "other.broken.\nOSError: out of paper" in (await shop.task(run_id, status="failed"))["error"]
    killed = await shop.send("replaced_by.delay('killed')")
    await shop.task(killed, status="lost")
    sound = await shop.send("(replaced_by.si('sound') | broken.si()).delay().parent")
    await shop.task(sound, status="succeeded", terminalSummary="touched sound")
    assert await shop.results_told() == once_each(*["nightly"] * 3, *["foreign"] * 3, *failing, killed, sound)
    assert "Signal handler" not in (machine.path / "worker.log").read_text()


async def test_a_retry_that_lay_in_the_spool_for_a_week_does_not_bring_its_pruned_task_back(served):
    run = Options(("*",), None, "done_only", show_arguments=False, timeout=3600, patience=1).run_of("shop.a", "id", {})
    run.began_at = run.ended_at = now() - 8 * DAY
    run.service, run.result = Endpoint(served.url, served.token), {"text": "Attempt 1 failed.", "leaseSeconds": 0}
    spool = Spool(served.state / "spool")
    spool.reserve(run).release()
    assert (await served.cli("flush")).code == 0
    assert (await served.tasks(), list(spool.runs())) == ([], [])


def test_arguments_are_shown_on_request_and_a_delay_adds_to_the_timeout():
    options = Options(("*",), None, "done_only", show_arguments=True, timeout=60, patience=1)
    eta = (datetime.now(UTC) + timedelta(days=2)).isoformat()
    request = options.run_of("shop.export", "id", {"argsrepr": "(7,)", "kwargsrepr": "{}", "eta": eta}).request
    assert request["task"] == "shop.export (7,)"
    cut_by_celery = options.run_of("shop.export", "id", {"argsrepr": "x" * 1010 + "half-a-secret..."}).request
    assert "half" not in cut_by_celery["task"]
    assert request["timeoutSeconds"] == pytest.approx(2 * 24 * 60 * 60 + 60, abs=30)


@pytest.mark.parametrize("options", [{"notify": "loud"}, {"timeout": 0}, {"only": []}])
def test_a_mistake_in_the_set_up_is_raised_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        report_tasks(Celery(set_as_current=False), **options)
