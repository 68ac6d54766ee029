"""A user's machine: a state folder, and the installed `taskbell` run as real processes."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sysconfig
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest
import tomlkit

from tests.fakes.discord import FakeDiscord
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import FakeTelegram
from tests.fakes.waiting import until

TASKBELL = str(Path(sysconfig.get_path("scripts"), "taskbell"))
FAKES = {"telegram": FakeTelegram, "slack": FakeSlack, "discord": FakeDiscord}
PEOPLE = {
    "owner": "me",
    "people": {
        "me": {"ids": ["telegram:111", "slack:user:U1", "discord:user:55"]},
        "ana": {"ids": ["telegram:222", "slack:user:U2", "discord:user:66"]},
    },
}


@dataclass(frozen=True)
class Places:
    me: str
    ana: str
    stranger: str
    chat: str
    other_chat: str
    thread: str


PLACES = {
    "telegram": Places(*(f"telegram:{to}" for to in (111, 222, 999, -100123, -100456, "-100123:topic:42"))),
    "slack": Places(
        *(f"slack:user:{user}" for user in ("U1", "U2", "U9")),
        *(f"slack:channel:{channel}" for channel in ("C1", "C2", "C1:thread:171.001")),
    ),
    "discord": Places(*(f"discord:user:{n}" for n in (55, 66, 99)), *(f"discord:channel:{n}" for n in (200, 300, 201))),
}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refused(self, code, *words):
        """One line that names the cause, and no traceback."""
        assert (self.code, self.err.count("\n")) == (code, 1), self
        assert all(word in self.err for word in words), self.err


class Home:
    def __init__(self, path):
        self.path = path
        self.state = path / "state"
        self.state.mkdir(parents=True, mode=0o700)
        # A user's folder may hold files with the names of our packages.
        for name in ("bot.py", "ledger.py"):
            (path / name).write_text("raise SystemExit('the wrong module was imported')\n")
        self.env = os.environ | {"TASKBELL_STATE_DIR": str(self.state), "HOME": str(path)}
        self.settings = {"http": {"port": 0}}
        self.service = None
        self.api = None
        self._log = path / "serve.log"
        self._processes = []
        self._reserved = socket.socket()

    @property
    def database(self):
        return self.state / "state" / "taskbell.sqlite"

    @property
    def log(self):
        return self._log.read_text()

    def configure(self, *fakes, **settings):
        self.settings |= {fake.name: {"default": fake.settings()} for fake in fakes} | settings
        (self.state / "taskbell.toml").touch(mode=0o600)
        (self.state / "taskbell.toml").write_text(tomlkit.dumps(self.settings))

    async def spawn(self, *args, env=None, program=TASKBELL, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            program,
            *map(str, args),
            cwd=self.path,
            env=self.env | (env or {}),
            start_new_session=True,
            **streams | options,
        )
        self._processes.append(process)
        return process

    async def cli(self, *args, input=None, **options):
        process = await self.spawn(*args, **options | ({} if input is None else {"stdin": subprocess.PIPE}))
        return await finished(process, input)

    async def shell(self, script, **options):
        path = f"{Path(TASKBELL).parent}{os.pathsep}{self.env['PATH']}"
        return await self.cli("-c", script, program="bash", env={"PATH": path}, **options)

    async def serve(self, *args, wait=True, **options):
        if not (self.state / "taskbell.toml").exists():
            self.configure()
        with self._log.open("w") as log:
            self.service = await self.spawn("serve", *args, stdout=log, stderr=log, **options)
        if wait:
            await self.serving()

    async def serving(self):
        found = await until(lambda: re.search(r"API at (\S+)", self.log) or self.service.returncode is not None, 60)
        assert self.service.returncode is None, self.log
        self.url, self.token = found[1], (self.state / "operator-token").read_text().strip()
        if self.api:
            await self.api.aclose()
        self.api = httpx.AsyncClient(base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, timeout=60)

    def send(self, number):
        """Not `send_signal`, which may reap the process before asyncio has its exit code."""
        if self.service.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.service.pid, number)

    async def stop(self, number=signal.SIGTERM):
        self.send(number)
        code = await self.service.wait()
        self.check_log()
        return code

    def check_log(self):
        assert not re.search("Traceback|Warning:", self.log), self.log

    def reserve_port(self):
        """For a service that restarts at one address. Bound but not listening, so that no other test is given it."""
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.configure(http={"port": self._reserved.getsockname()[1]})
        return self._reserved.getsockname()[1]

    async def post(self, path, **body):
        answer = await self.api.post(path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    async def create(self, task="work", **body):
        return (await self.post("/v1/tasks", task=task, **body))["taskId"]

    async def complete(self, task="work", result=None, **body):
        task_id = await self.create(task, **body)
        await self.post(f"/v1/tasks/{task_id}/finish", **result or {"status": "succeeded"})
        return task_id

    async def tasks(self):
        if self.service and self.service.returncode is None:
            return (await self.api.get("/v1/tasks", params={"limit": 500})).json()["tasks"]
        return (await self.cli("tasks", "list", "--json")).json["tasks"]

    async def task_where(self, timeout=30, **wanted):
        async def matching():
            return next((task for task in await self.tasks() if wanted.items() <= task.items()), None)

        try:
            return await until(matching, timeout)
        except TimeoutError:
            raise TimeoutError(f"no task with {wanted} among {await self.tasks()}") from None

    async def show(self, lookup):
        return (await self.cli("tasks", "show", lookup, "--json")).json

    async def pid_in(self, name):
        return int(await until(lambda: (self.path / name).exists() and (self.path / name).read_text().strip()))

    def processes(self):
        """All that were started from here, wherever they have moved to."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.path):
                    found.append(process)
        return found

    async def close(self):
        self._reserved.close()
        if self.api:
            await self.api.aclose()
        while left := self.processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
        await asyncio.gather(*(process.communicate() for process in self._processes), return_exceptions=True)


async def finished(process, input=None):
    out, err = await asyncio.wait_for(process.communicate(input), 120)
    return Result(process.returncode, (out or b"").decode(errors="replace"), (err or b"").decode(errors="replace"))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
async def home(tmp_path, migrated_sqlite):
    """Its ledger is already migrated, which saves most tests half a second. `new_home` starts from nothing."""
    home = Home(tmp_path / "home")
    home.database.parent.mkdir(mode=0o700)
    Path(shutil.copy(migrated_sqlite, home.database)).chmod(0o600)
    # Earlier people had the usual names, so nobody's id is their name, and taking one for the other fails a test.
    with closing(sqlite3.connect(home.database)) as database, database:
        database.executemany("INSERT INTO people VALUES (?, 'someone', '[]', TRUE)", [["me"], ["ana"], ["ben"]])
    yield home
    await home.close()


@pytest.fixture
async def new_home(tmp_path):
    home = Home(tmp_path / "new-home")
    yield home
    await home.close()


@pytest.fixture
async def fakes():
    async with AsyncExitStack() as stack:
        started = {name: await stack.enter_async_context(fake()) for name, fake in FAKES.items()}
        started["discord"].add_thread(201, 200)
        yield started
        assert [fake.violations for fake in started.values()] == [[], [], []]


@pytest.fixture(params=FAKES)
def fake(request, fakes):
    return fakes[request.param]


@pytest.fixture
def places(fake):
    return PLACES[fake.name]


@pytest.fixture
async def bot(fake, home):
    """A service on one platform, with two known people."""
    home.configure(fake, **PEOPLE)
    await home.serve()
    await fake.connected()
    yield home
    home.check_log()


@pytest.fixture
async def telegram(fakes, home):
    """For what does not depend on the platform: `home` serves this fake."""
    home.configure(fakes["telegram"], **PEOPLE)
    await home.serve()
    await fakes["telegram"].connected()
    yield fakes["telegram"]
    home.check_log()
