"""Whatever is wrong with the service, the program goes on, and its result is sent later."""

import signal
import socket
import sys

import pytest

from tests.fakes.waiting import until
from tests.support.home import finished
from tests.support.programs import elsewhere, said, start

WORK = """
    with tb.flow("Publish") as f:
        f.update({"pages": 3})
        with tb.task("Build") as t:
            t.progress("half way", 50)
            t.attach(__file__, "source.py")
            t.summary = "built"
    print("done", f.state)
"""
DONE = (0, "done {'pages': 3}\n")


async def arrives(home):
    task = await home.task_where(task="Build", status="succeeded", terminalSummary="built")
    assert "t.attach" in (await home.api.get(f"/v1/tasks/{task['taskId']}/files/source.py")).text

    async def flows():
        return [flow for flow in (await home.api.get("/v1/flows")).json()["flows"] if flow["status"] == "succeeded"]

    assert [flow["stateJson"] for flow in await until(flows)] == [{"pages": 3}]
    assert len(await home.tasks()) == 1


@pytest.mark.parametrize("is_remote", [False, True])
async def test_the_result_is_sent_after_the_program_has_exited(machine, is_remote):
    env = elsewhere(machine, machine.url, machine.token) if is_remote else {}
    result = await finished(await start(machine, WORK, env))
    assert (result.code, result.out) == DONE
    assert "A result waits in" in result.err and "Traceback" not in result.err
    await machine.serve()
    await arrives(machine)
    await until(lambda: [process.pid for process in machine.processes()] == [machine.service.pid])


async def test_a_refused_token_keeps_the_result_for_a_new_one(served):
    result = await finished(await start(served, WORK, elsewhere(served, served.url, "revoked")))
    assert (result.code, result.out) == DONE
    assert "valid token" in result.err

    async def flushed():
        env = elsewhere(served, served.url, served.token)
        await served.cli("-m", "taskbell_client", program=sys.executable, env=env)
        return not list((served.path / "elsewhere" / "spool").iterdir())

    await until(flushed)
    await arrives(served)


async def test_a_hanging_service_costs_many_tasks_one_short_wait(home):
    # Only the first task is in a hurry. Were any other to wait, or any call to block, the program would never end.
    source = """
        from taskbell_client import http_transport
        http_transport._CALL_SECONDS = 3600
        for patience in (0.1, 3600, 3600):
            with tb.task("Build", patience=patience) as t:
                t.progress("half way")
        with tb.flow("Publish", patience=3600) as f:
            f.update(step="one")
        print("done")
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        program = await start(home, source, elsewhere(home, f"http://127.0.0.1:{silent.getsockname()[1]}", "token"))
        assert await said(program) == "done"
        assert await program.wait() == 0
    assert len(list(home.path.glob("elsewhere/spool/*/run.json"))) == 4


@pytest.mark.parametrize("is_remote", [False, True])
async def test_a_hanging_service_uses_up_neither_descriptors_nor_threads_and_gets_every_result(served, is_remote):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

        @tb.task("item", notify="silent", patience=0.1)
        def work():
            open(os.devnull).close()

        for _ in range(70):
            work()
        print(threading.active_count())
    """
    served.service.send_signal(signal.SIGSTOP)
    try:
        env = elsewhere(served, served.url, served.token) if is_remote else {}
        result = await finished(await start(served, source, env))
        assert len(served.processes()) <= 3  # The service, and no crowd of processes that send later.
    finally:
        served.service.send_signal(signal.SIGCONT)
    assert (result.code, "No result can be kept" in result.err) == (0, False), result.err
    assert int(result.out) < 30
    await until(lambda: not list(served.path.glob("*/spool/*/run.json")), 90)
    listed = (await served.api.get("/v1/tasks", params={"limit": 100})).json()["tasks"]
    assert [task["status"] for task in listed] == ["succeeded"] * 70


@pytest.mark.parametrize(
    ("env", "fix"), [({}, "Set TASKBELL_URL"), ({"TASKBELL_URL": "taskbell"}, "TASKBELL_URL must look like")]
)
async def test_without_a_usable_configuration_it_warns_once_and_leaves_nothing(new_home, env, fix):
    result = await finished(await start(new_home, WORK, env))
    assert (result.code, result.out) == DONE
    assert (result.err.count("\n"), fix in result.err) == (1, True)
    assert (list(new_home.state.iterdir()), new_home.processes()) == ([], [])


async def test_it_reports_without_a_place_for_the_spool(served):
    (served.path / "elsewhere").write_text("a file, where a folder is needed")
    result = await finished(await start(served, WORK, elsewhere(served, served.url, served.token)))
    assert (result.code, result.out) == DONE
    await arrives(served)


async def test_the_operator_token_is_not_offered_to_whatever_holds_the_port(home):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        home.configure(http={"port": squatter.getsockname()[1]})
        (home.state / "operator-token").write_text("operator-token-for-tests")
        assert "No service is running" in (await finished(await start(home, WORK))).err
        squatter.setblocking(False)
        with pytest.raises(BlockingIOError):
            squatter.accept()
