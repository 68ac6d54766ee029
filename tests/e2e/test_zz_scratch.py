import asyncio
import subprocess
import sys

from tests.fakes.waiting import until
from tests.support.agents import *
from tests.support.home import *
from tests.support.programs import *


def dump(fake, seen=[0]):
    for p in fake.posts[seen[0] :]:
        print("POST", p.address, repr(p.text), list(p.buttons), p.file and (p.file[0], p.file[1][:300]))
    seen[0] = len(fake.posts)


async def sh(home, s, **k):
    r = await home.shell(s, **k)
    print("$", s, "->", r.code, "\n", r.out[-1800:], r.err[-600:])
    return r


async def test_people(home, fakes):
    f = fakes["telegram"]
    seen = [0]
    P = lambda **k: {"me": {"ids": ["telegram:111"]}, **{n: {"ids": [f"telegram:{i}"]} for n, i in k.items()}}
    jobs = {"dep": {"command": "echo joblog", "allow": ["ben"], "owners": ["ben"]}}
    home.configure(f, owner="me", people=P(ben=222, cy=444), groups={"devs": {"members": ["ben"]}}, jobs=jobs)
    await home.serve()
    await f.connected()
    (home.path / "f.yaml").write_text(
        "name: g\nsteps:\n  - id: a\n    approval:\n      prompt: Go?\n      approvers: [ben]\n  - id: b\n    run: echo done\n"
    )
    await sh(
        home,
        "taskbell tasks flow run f.yaml --for cy; taskbell checks add nb --for ben --owner ben --escalate 2s=ben;taskbell checks add nc --for cy --owner ben --escalate 3s=ben; taskbell cron add --name cj --every 1h --for ben --command 'echo hi'",
    )
    tok = (await sh(home, "taskbell tokens add t --for ben --json")).json["token"]
    run = await home.spawn(
        "run", "--for", "ben", "--label", "Bens", "--", "sh", "-c", "until [ -e go ]; do sleep .1; done; echo private"
    )
    ask = await home.spawn("ask", "Q for ben?", "--approvers", "ben")
    await f.wait_for_post("telegram:222", "Q for ben")
    await home.task_where(label="Bens")
    await f.command("telegram:222", "telegram:222", "run dep")
    await f.command("telegram:222", "telegram:222", "remind 8s stretch")
    dump(f, seen)
    home.configure(people=P(ben_k=222, ben=333, cy=444), groups={"devs": {"members": ["ben_k"]}})
    await asyncio.sleep(3)
    print("RENAMED")
    (home.path / "go").touch()
    await finished(run)
    await sh(home, "taskbell run --check nb --for ben_k -- false; taskbell run --check nc --for cy -- false")
    await home.cli("run", "--label", "viatoken", "--", "true", env=elsewhere(home, home.url, tok))
    await asyncio.sleep(8)
    dump(f, seen)
    t = await home.task_where(label="Bens")
    for who in (333, 222):
        for c in ("", f"log {t['taskId']}", "checks", "cron", "ack nc"):
            await f.command(f"telegram:{who}", f"telegram:{who}", c)
    for q in [p for p in f.posts_to("telegram:222") if "Go?" in p.text or "Q for ben" in p.text][:2]:
        await f.press(q, list(q.buttons)[0], "telegram:222")
        print("PRESSED", repr(q.text))
    dump(f, seen)
    print(await finished(ask))
    await sh(
        home,
        "taskbell history; taskbell tokens list; taskbell checks show nc; taskbell cron list; taskbell tasks --session agent:main:direct:ben",
    )
    home.configure(people=P(ben=333, cy=444), groups={})
    await asyncio.sleep(3)
    home.configure(people=P(ben=333, cy=444, ben_k=555), groups={})
    await asyncio.sleep(3)
    print("REUSED")
    for c in ("", f"log {t['taskId']}", "checks", "cron"):
        await f.command("telegram:555", "telegram:555", c)
    print(await home.cli("run", "--", "true", env=elsewhere(home, home.url, tok)))
    await sh(
        home,
        "taskbell cron run cj; taskbell checks list; taskbell checks show nb; taskbell checks show nc; taskbell history --by ben_k; taskbell tokens list; taskbell cron list; taskbell checks add nd --for cy --owner devs",
    )
    await asyncio.sleep(3)
    dump(f, seen)
    await sh(home, "taskbell status; taskbell tasks audit")


async def test_hosts(home, fakes):
    f = fakes["telegram"]
    seen = [0]
    home.configure(f, **PEOPLE)
    await home.serve()
    await f.connected()
    tok = (await sh(home, "taskbell tokens add t --json")).json["token"]

    async def on(host, cmd, *o):
        prog = f"import socket,sys,runpy; socket.gethostname=lambda:{host!r}; sys.argv=['t','run',*{o!r},'--',{cmd!r}]; runpy.run_module('taskbell_client',run_name='__main__')"
        await home.cli("-c", prog, program=sys.executable, env=elsewhere(home, home.url, tok) | {"CI": ""})

    for a, b in (
        ("web1", "web2"),
        ("ci-1", "ci-2"),
        ("db-prd01", "db-prd02"),
        ("nas-bkp22", "nas-bkp24"),
        ("3f9c2a7b1d04", "3f9c2a7b1d05"),
    ):
        o = ("--label", "L" + a, "--only-failures")
        await on(a, "false", *o)
        await on(b, "true", *o)
    await asyncio.sleep(4)
    dump(f, seen)
    await on("web2", "false", "--label", "Lweb1", "--only-failures")
    await on("web1", "true", "--label", "Lweb1", "--only-failures")
    await on("web1", "false", "--label", "plain")
    await on("web2", "true", "--label", "plain")
    (home.path / "log").write_text("ready\n")
    await sh(home, "taskbell run -- tail -f log | grep -m1 ready; taskbell checks list")
    await asyncio.sleep(3)
    dump(f, seen)


async def test_agent(home, fakes, agents):
    f = await agents.serve(fakes["telegram"])
    seen = [0]
    key = subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True).stdout
    L = key.splitlines()
    new = "\n".join(L[:12] + ["# x"] + L[12:])
    for args in (
        ["k.pem", key, new],
        ["a.sh", "a\r\nb\r\n", "a\nb\n"],
        ["a.sh", "a\nb", "a\nb\n"],
        ["a.py", "x=1\n", "x=1 #\x0cimport os\u2028y\rz\n"],
        ["n", None, ""],
        ["e\n+++ other", "a\n", ""],
        [".env", "A=1\n", "A=1\nDB_PASSWORD=hunter2xx\n"],
        ["big", "", "line\n" * 3000],
    ):
        n = len(f.posts)
        await f.command(
            "telegram:111", "telegram:111", "ask agent=codex " + "go" if not agents.on("chat", ["edit", *args]) else ""
        )
        q = await until(lambda: next((p for p in f.posts[n:] if "Reject Once" in p.buttons), None), 30)
        await f.press(q, "Reject Once", "telegram:111")
        await until(lambda: any("permission: " in p.text for p in f.posts[n:]), 30)
        for p in f.posts[n:]:
            if p is q or p.file:
                print("Q", repr(p.text[:700]), p.file and p.file[0])
    print([h["mode"] for h in agents.heard()])
    t = (await home.tasks())[-1]
    await sh(home, f"taskbell tasks show {t['taskId']}")
