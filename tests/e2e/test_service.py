import os
import signal
import socket

import pytest

from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.home import PEOPLE, PLACES, Home, finished, is_gone


async def test_a_notice_owed_at_shutdown_goes_out_after_it(bot, fake, places):
    await fake.go_down()
    task_id = await bot.complete(to=places.chat)
    assert await bot.stop() == 0
    assert not bot.database.with_name("taskbell.sqlite-wal").exists()
    await fake.come_back()
    await bot.serve()
    await bot.task_where(deliveryStatus="delivered")
    assert [task_id in post.text for post in fake.posts] == [True]


async def test_a_kill_in_the_middle_of_a_send_loses_and_hides_nothing(home, fake, places):
    home.configure(fake, timing={"send_timeout": "2s"}, **PEOPLE)
    await home.serve()
    fake.fail_next("hang_after_accept")
    await home.complete(to=places.chat)
    await until(lambda: fake.posts)
    await home.stop(signal.SIGKILL)
    await home.serve()
    await home.task_where(deliveryStatus="delivered")
    assert ["may be a repeat" in post.text for post in fake.posts] == (
        [False, True] if fake.name == "telegram" else [False]
    )


async def test_a_wrong_token_is_said_once_and_leaves_the_other_platforms_working(home, fakes, fake):
    home.configure(*fakes.values(), **PEOPLE)
    fake.revoke()
    await home.serve()
    waiting = await home.complete(to=PLACES[fake.name].chat)
    for other in set(fakes.values()) - {fake}:
        await other.wait_for_post(PLACES[other.name].chat, await home.complete(to=PLACES[other.name].chat))
    await until(lambda: "broken" in home.log)
    (complaint,) = [line for line in home.log.splitlines() if f"{fake.name}@default" in line]
    assert "token" in complaint
    assert not any(token in home.log for key, token in home.settings[fake.name]["default"].items() if "token" in key)
    assert f"{fake.name}@default: broken" in (await home.cli("status")).out
    assert (await home.show(waiting))["deliveryStatus"] == "pending"
    assert await home.stop() == 0


async def test_a_platform_that_is_down_at_the_start_is_picked_up_later(home, fake, places):
    home.configure(fake, **PEOPLE)
    await fake.go_down()
    await home.serve()
    task_id = await home.complete(to=places.me)
    await until(lambda: f"{fake.name}@default: down" in home.log)
    await fake.come_back()
    await fake.wait_for_post(places.me, task_id)
    assert await home.stop() == 0


async def test_a_port_in_use_and_a_second_service_are_refused(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        home.configure(http={"port": taken.getsockname()[1]})
        (await home.cli("serve")).refused(1, f"Port {taken.getsockname()[1]}", "already in use")
    home.configure(http={"port": 0})
    await home.serve()
    (await home.cli("serve")).refused(1, f"pid {home.service.pid}", "already running")
    assert (await home.api.get("/healthz")).json() == {"ok": True}


async def test_a_misspelt_setting_stops_the_service_with_its_nearest_key(home):
    home.configure(heartbeat={"evry": "5m"})
    (await home.cli("serve")).refused(2, "heartbeat", "'evry'", "Did you mean every?")


async def test_without_a_terminal_or_a_token_notices_stay_queued_until_there_is_a_chat(new_home):
    home = new_home
    home.state.chmod(0o755)
    await home.serve()
    assert "notices stay queued" in await until(lambda: "No platform" in home.log and home.log)
    assert "no platform set up" in (await home.cli("run", "--", "echo", "kept for later")).err
    await home.stop()
    assert [task["deliveryStatus"] for task in await home.tasks()] == ["session_queued"]
    assert {path.stat().st_mode & 0o077 for path in (home.state, *home.state.rglob("*"))} == {0}
    await home.serve("--console")
    await until(lambda: "kept for later" in home.log)
    await home.cli("event", "backup", "finished")
    await until(lambda: "backup finished" in home.log)


async def test_a_task_that_overruns_its_timeout_or_lease_is_told(home, fakes):
    fake = fakes["telegram"]
    home.configure(fake, timing={"lost_after": "100ms"}, **PEOPLE)
    await home.serve()
    await home.create("slow", to="telegram:111", timeoutSeconds=0.1)
    await fake.wait_for_post("telegram:111", "timed out")
    task_id = await home.create("silent", to="telegram:111", leaseSeconds=0.1, host="build-7")
    assert "Its reporter on build-7 stopped answering" in (await fake.wait_for_post("telegram:111", "lost after")).text
    await home.post(f"/v1/tasks/{task_id}/finish", status="succeeded", summary="made it")
    assert "after the task was reported lost" in (await fake.wait_for_post("telegram:111", "made it")).text


async def test_when_a_supervisor_dies_its_command_goes_on_and_the_notice_gives_its_pid(home, fakes):
    fake = fakes["telegram"]
    home.configure(fake, timing={"first_sweep": "100ms", "sweep_every": "200ms"}, **PEOPLE)
    await home.serve()
    script = "echo $$ > pid; read line; echo still printing"
    supervisor = await home.spawn("run", "--", "sh", "-c", script, stdin=(pipe := os.pipe())[0])
    pid = await home.pid_in("pid")
    await home.task_where(status="running")
    supervisor.kill()
    assert f"pid {pid}" in (await fake.wait_for_post("telegram:111", "lost after")).text
    assert not is_gone(pid)
    for end in pipe:
        os.close(end)
    assert (await finished(supervisor)).out == "still printing\n"


@pytest.fixture
def postgres_url():
    with postgres.scratch_database() as url:
        yield url


async def test_the_whole_path_on_postgresql(postgres_url, new_home, fakes, tmp_path):
    home, fake = new_home, fakes["slack"]
    home.configure(fake, database=postgres_url, **PEOPLE)
    await home.serve()
    command = await home.spawn("run", "--to", "slack:channel:C1", "--", "sh", "-c", "echo working; exec sleep 600")
    task = await home.task_where(progressSummary="working")
    postgres.execute(
        postgres_url,
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE datname = current_database() AND pid <> pg_backend_pid()",
    )

    async def cancelled():
        return "ancelled" in (await fake.command("slack:channel:C1", "slack:user:U1", f"cancel {task['taskId']}")).text

    await until(cancelled)
    assert (await finished(command)).code == 143
    await fake.wait_for_post("slack:channel:C1", "Cancelled by me")
    assert (await home.cli("tasks", "log", task["taskId"])).out == "working\n"
    assert not home.database.exists()

    second = Home(tmp_path / "second")
    second.configure(database=postgres_url)
    (await second.cli("serve")).refused(1, "is serving this database with other people")
    assert await home.stop() == 0


async def test_an_unreachable_postgresql_is_one_line_without_its_password(home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        home.configure(database=f"postgresql://app:hunter2hunter2@127.0.0.1:{closed.getsockname()[1]}/db")
        for command in ("serve", "status"):
            result = await home.cli(command)
            result.refused(1, "The PostgreSQL ledger cannot be used")
            assert "hunter2" not in result.err


async def test_a_malformed_postgresql_url_is_one_line_and_stops_no_command(home):
    home.configure(database="postgresql://app:hunter#2/x@127.0.0.1/db")
    (await home.cli("status")).refused(1, "percent-encode its password")
    result = await home.cli("run", "--", "echo", "ran")
    assert (result.out, "hunter" in result.err) == ("ran\n", False)


async def test_a_changed_or_added_token_needs_no_restart(home, fakes):
    telegram, slack = fakes["telegram"], fakes["slack"]
    home.configure(telegram={"default": telegram.settings() | {"token": "1:wrong"}}, **PEOPLE)
    await home.serve()
    waiting = [await home.complete(to=to) for to in ("telegram:111", "slack:user:U1")]
    await until(lambda: "broken" in home.log)
    home.configure(telegram, slack)
    await telegram.wait_for_post("telegram:111", waiting[0])
    await slack.wait_for_post("slack:user:U1", waiting[1])
    assert await home.stop() == 0
