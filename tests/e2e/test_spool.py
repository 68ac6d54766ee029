"""Results that the ledger cannot take when their commands end, on this machine and from another."""

import json
import resource
import signal
import sqlite3
from contextlib import closing
from subprocess import PIPE

import pytest

from ledger.timing import DAY
from tests.fakes.waiting import until
from tests.support.home import PEOPLE, Home, finished


@pytest.fixture
async def remote(home, fakes, tmp_path):
    """Another machine with a reporter token for ana. The service's port is fixed, so that it can restart."""
    port = home.reserve_port()
    home.configure(fakes["telegram"], **PEOPLE)
    token = (await home.cli("tokens", "add", "ci", "--for", "ana", "--to", "telegram:-5")).out.strip()
    remote = Home(tmp_path / "remote")
    remote.env |= {"TASKBELL_URL": f"http://127.0.0.1:{port}/", "TASKBELL_TOKEN": token}
    yield remote
    await remote.close()


def spooled(home):
    return list((home.state / "spool").glob("*"))


async def stop_background_retries(home):
    for process in home.processes():
        process.kill()
    await until(lambda: not home.processes())


async def test_a_remote_run_reports_progress_log_and_files_and_hears_a_cancel(home, remote, fakes):
    fake = fakes["telegram"]
    await home.serve()
    script = "echo 1,2 > out.csv; taskbell progress --percent 10 begun; echo $TASKBELL_TOKEN"
    assert (await remote.shell(f"taskbell run --to telegram:-5 --attach out.csv -- sh -c '{script}'")).err == ""
    await until(lambda: len(fake.posts) == 2)
    (task,) = await home.tasks()
    assert (task["requestedBy"], task["percent"], fake.posts[1].file) == ("ana", 10, ("out.csv", b"1,2\n"))
    assert (await home.cli("tasks", "log", task["taskId"])).out == "[secret]\n"

    waiting = await remote.spawn("run", "--", "sleep", "600")
    await home.post(f"/v1/tasks/{(await home.task_where(status='running'))['taskId']}/cancel")
    assert (await finished(waiting)).code == 143
    assert (spooled(remote), remote.database.exists()) == ([], False)


async def test_a_refusal_comes_before_the_command_runs(home, remote):
    await home.serve()
    (await remote.cli("run", "--to", "telegram:111", "--", "touch", "ran")).refused(1, "reports only to", "was not run")
    (await remote.cli("run", "--", "touch", "ran", env={"TASKBELL_TOKEN": "wrong"})).refused(1, "valid token")
    (await remote.cli("run", "--", "touch", "ran", env={"TASKBELL_TOKEN": ""})).refused(2, "needs TASKBELL_TOKEN")
    assert not (remote.path / "ran").exists()


async def test_with_the_service_away_the_command_runs_and_the_background_tells_its_result(home, remote, fakes):
    result = await remote.shell("taskbell run --to telegram:111 -- sh -ec 'taskbell progress half; echo finished'")
    assert (result.code, result.out) == (0, "finished\n")
    assert "kept on disk" in result.err
    await home.serve()
    # It is too late to refuse the address, which the token may not use.
    await fakes["telegram"].wait_for_post("telegram:222", "finished", timeout=40)
    await until(lambda: not spooled(remote) and not remote.processes())
    assert len(fakes["telegram"].posts) == 1


async def test_a_result_is_told_after_three_days_offline_when_its_lost_task_is_long_pruned(home, remote, fakes):
    fake = fakes["telegram"]
    await home.serve()
    command = await remote.spawn("run", "--to", "telegram:-5", "--", "sh", "-c", "read line; echo made it", stdin=PIPE)
    task_id = (await home.task_where(status="running"))["taskId"]
    await home.stop()
    await finished(command, b"\n")
    await stop_background_retries(remote)
    assert "1 result still waiting" in (await remote.cli("flush")).err

    (entry,) = spooled(remote)
    for name, field in (("run.json", "began_at"), ("end.json", "ended_at")):
        values = json.loads((entry / name).read_text())
        (entry / name).write_text(json.dumps(values | {field: values[field] - 3 * DAY}))
    with closing(sqlite3.connect(home.database)) as database, database:
        database.execute("UPDATE task_runs SET lease_expires_at = lease_expires_at - ?", [3 * DAY])
    await home.serve()
    await home.task_where(status="lost", deliveryStatus="delivered")
    with closing(sqlite3.connect(home.database)) as database, database:
        database.execute("UPDATE task_runs SET cleanup_after = cleanup_after - ?", [3 * DAY])
    await home.cli("tasks", "maintenance", "--apply")
    assert await home.tasks() == []

    assert (await remote.cli("flush")).out == "Sent 1 result.\n"
    assert "succeeded" in (await fake.wait_for_post("telegram:-5", "made it")).text
    (task,) = await home.tasks()
    assert task["taskId"] != task_id
    assert task["endedAt"] < (await home.post("/v1/tasks", task="now"))["createdAt"] - 3 * DAY


async def test_a_locked_ledger_gives_no_false_acceptance_and_the_result_arrives_later(home, telegram):
    with closing(sqlite3.connect(home.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        command = await home.spawn("run", "--", "echo", "ran anyway")
        answer = await home.api.post("/v1/tasks", json={"task": "x"})
        assert (answer.status_code, "holds its write lock" in answer.json()["error"]) == (503, True)
        result = await finished(command)
        assert (result.code, result.out, "holds its write lock" in result.err) == (0, "ran anyway\n", True)
    await telegram.wait_for_post("telegram:111", "ran anyway", timeout=40)
    assert len(await home.tasks()) == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit, to give room back to a process")
@pytest.mark.parametrize("room", [0, 200_000])
async def test_with_no_room_to_write_the_command_runs_and_its_result_arrives_once_there_is(home, room):
    """A limit on file size stands in for a full disk: with none for the spool, or none for the ledger alone."""
    with closing(sqlite3.connect(home.database, isolation_level=None)) as other:
        other.execute("INSERT INTO inbound_ids VALUES (hex(randomblob(200000)), 0)")  # Its log stays past the limit.

        def fill_the_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))

        result = await home.cli("run", "--", "seq", "100000", preexec_fn=fill_the_disk)
        assert (result.code, result.out.split()[-1], "the disk is full" in result.err) == (0, "100000", True), (
            result.err
        )
        assert ("kept on disk" in result.err, await home.tasks()) == (bool(room), [])
        for process in home.processes():
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert (await home.task_where(status="succeeded"))["terminalSummary"].endswith("100000")


async def test_a_result_outlives_a_misspelt_requester_and_a_replaced_token(home, remote, fakes):
    await remote.cli("run", "--for", "anna", "--to", "telegram:-5", "--", "echo", "made it")
    await stop_background_retries(remote)
    await home.cli("tokens", "rm", "ci")
    token = (await home.cli("tokens", "add", "ci", "--for", "ana", "--to", "telegram:-5")).out.strip()
    await home.serve()
    assert (await remote.cli("flush", env={"TASKBELL_TOKEN": token})).out == "Sent 1 result.\n"
    assert await fakes["telegram"].wait_for_post("telegram:-5", "made it")
