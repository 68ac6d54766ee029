"""The manual's recipes and examples, as they are written."""

import asyncio
import os
import re
import shutil
import socket
import ssl
from contextlib import asynccontextmanager, closing, suppress

import httpx
import pytest
import typer

from bot.cli.app import build_app
from tests.fakes.waiting import until
from tests.support.home import TASKBELL, finished
from tests.support.manual import DOCS, block
from tests.support.programs import elsewhere, start

PROXY = "A reverse proxy with TLS"


def needs(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip(f"needs {name}")


def script(home, name, text):
    (home.path / name).write_text(f"#!/bin/sh\n{text}\n")
    (home.path / name).chmod(0o700)


async def as_another_machine(home, *addresses):
    token = (await home.cli("tokens", "add", "ci", "--json", *(f"--to={to}" for to in addresses))).json["token"]
    home.env |= elsewhere(home, home.url, token)


async def test_curl(served):
    needs("curl")
    await as_another_machine(served)
    for code, result in ((0, {"status": "succeeded"}), (3, {"status": "failed", "error": "Exit code 3."})):
        script(served, "backup.sh", f"exit {code}")
        assert (await served.shell(block("recipes.md", "curl", "sh"))).err == ""
        await served.task_where(task="Back up", notifyPolicy="done_only", **result)
    served.env["TASKBELL_TOKEN"] = "revoked"
    assert "valid token" in (await served.shell(block("recipes.md", "curl", "sh"))).err


async def test_a_crontab_line(home, telegram):
    (home.path / ".local" / "bin").mkdir(parents=True)
    (home.path / ".local" / "bin" / "taskbell").symlink_to(TASKBELL)
    command = block("recipes.md", "A crontab line", "crontab").split(maxsplit=5)[5]
    assert "%" not in command  # cron would cut the line there.
    for body in ("true", "echo disk full; exit 1"):
        script(home, "backup.sh", body)
        await home.cli("-c", command, program="/bin/sh", env={"PATH": "/usr/bin:/bin"})
    failure = await telegram.wait_for_post("telegram:111", "disk full")
    assert (telegram.posts, len(await home.tasks())) == ([failure], 2)


async def test_a_training_loop_and_the_clients_examples(served):
    (served.path / "model.py").write_text(
        "import pathlib\n"
        "def train_one_epoch(): return 0.25\n"
        "def save_checkpoint(name): pathlib.Path(name).write_text('weights')\n"
    )
    for page, heading in (("recipes.md", "A training loop"), ("client.md", "Tasks"), ("client.md", "Flows")):
        assert (await finished(await start(served, block(page, heading, "python")))).code == 0
    for title in ("Export", "Resize", "Build"):
        await served.task_where(task=title, status="succeeded")
    trained = await served.task_where(status="succeeded", terminalSummary="loss 0.250")
    assert (await served.api.get(f"/v1/tasks/{trained['taskId']}/files/model.pt")).text == "weights"


@asynccontextmanager
async def nginx_before(home, upstream):
    """Yields its URL. Its certificate is `fullchain.pem` in the home folder."""
    nginx, _ = needs("nginx"), needs("openssl")
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]

        def here(text):
            text = text.replace("/etc/ssl/taskbell", str(home.path)).replace("DNS:", "IP:")
            text = text.replace("taskbell.example.com", "127.0.0.1").replace("listen 443", f"listen 127.0.0.1:{port}")
            return text.replace("http://127.0.0.1:8765", upstream)

        async def is_listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        assert (await home.shell(here(block("recipes.md", PROXY, "sh")))).code == 0
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (home.path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid nginx.pid; events {{}}\nhttp {{ access_log off;\n"
            f"{''.join(f'{kind}_temp_path {kind};' for kind in kinds)}\n{here(block('recipes.md', PROXY, 'nginx'))}}}"
        )
        await home.spawn("-p", home.path, "-c", "nginx.conf", "-e", "nginx.log", program=nginx)
        await until(is_listening)
        yield f"https://127.0.0.1:{port}"


async def test_the_largest_attachment_passes_the_proxy(served):
    source = """
        with open("large.bin", "wb") as file:
            file.truncate(50 * 1024 * 1024)
        with tb.task("Large", patience=120) as t:
            t.attach("large.bin")
    """
    async with nginx_before(served, served.url) as url:
        env = elsewhere(served, url, served.token) | {"SSL_CERT_FILE": str(served.path / "fullchain.pem")}
        assert (await finished(await start(served, source, env))).err == ""
    task = await served.task_where(task="Large", status="succeeded")
    assert (await served.api.get(f"/v1/tasks/{task['taskId']}")).json()["files"] == [
        {"name": "large.bin", "size": 50 * 1024 * 1024}
    ]


async def test_an_event_passes_the_proxy_while_its_stream_is_open(new_home):
    async def one_event(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n")
        await reader.read()
        writer.close()

    server = await asyncio.start_server(one_event, "127.0.0.1", 0)
    with closing(server):
        async with nginx_before(new_home, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as url:
            trust = ssl.create_default_context(cafile=new_home.path / "fullchain.pem")
            async with httpx.AsyncClient(verify=trust, timeout=20) as client, client.stream("GET", url) as stream:
                assert await anext(stream.aiter_lines()) == "data: first"


def test_each_command_offered_to_openclaws_users_exists():
    offered = re.findall(r"`taskbell ([^`]+)`", (DOCS / "openclaw.md").read_text())
    assert offered
    for line in offered:
        command, words = typer.main.get_command(build_app()), line.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= flags, line
