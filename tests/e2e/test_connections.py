"""A service that may open 1,024 files, with more idle connections than that."""

import resource
import socket
from contextlib import ExitStack

import httpx
import psutil

from tests.support.home import PEOPLE


def limit_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


async def test_idle_connections_stop_neither_calls_nor_jobs_nor_delivery(home, fakes):
    fake, me = fakes["telegram"], "telegram:111"
    (home.state / "ship.yaml").write_text("steps: [{id: ship, run: echo Shipped}]")
    home.configure(fake, jobs={"ship": {"flow": "ship.yaml"}}, **PEOPLE)
    await home.serve(preexec_fn=limit_open_files)
    await fake.connected()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1100):
            stack.enter_context(socket.create_connection(("127.0.0.1", home.api.base_url.port)))
        async with httpx.AsyncClient(base_url=home.url, headers=home.api.headers, timeout=60) as newcomer:
            assert (await newcomer.post("/v1/tasks", json={"task": "Backup", "to": me, "runId": "b-1"})).is_success
        assert psutil.Process(home.service.pid).num_fds() < 600
        await home.post("/v1/tasks/b-1/finish", status="succeeded", summary="Backed up")
        await fake.wait_for_post(me, "Backed up")
        await fake.command(me, me, "run ship")
        await fake.wait_for_post(me, "Shipped", 60)
        assert await home.stop() == 0
    assert len(home.log.splitlines()) < 20
