"""Apprise and the monitoring ping, against servers on loopback."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from email import message_from_bytes, policy

import pytest
from aiohttp import web

from adapters.apprise.adapter import AppriseAdapter
from adapters.contract import Button, Card, Failure, SendError, Upload
from ledger.addresses import Address
from tests.fakes.server import FakeServer
from tests.fakes.waiting import until

PAGER = Address.parse("apprise:pager")


class Receiver(FakeServer):
    def __init__(self):
        super().__init__()
        self.pages, self.pings = [], 0

    @property
    def apprise_url(self):
        return self.url.replace("http://", "json://") + "/page/hush-hush"

    def routes(self):
        return [web.post("/page/hush-hush", self._page), web.get("/alive", self._ping)]

    def server_error(self):
        return web.Response(status=500)

    async def _page(self, request):
        page = await request.json()
        return await self.posting(request, lambda: self.pages.append(page) or web.Response())

    async def _ping(self, _):
        self.pings += 1
        return web.Response()


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


async def test_a_result_and_an_escalation_reach_a_pager_and_a_doubtful_repeat_says_so(home, receiver):
    home.configure(apprise={name: {"url": receiver.apprise_url} for name in ("pager", "mail")})
    await home.serve()
    receiver.fail_next(lambda: web.Response(status=503), "500_after_accept")
    await home.complete("Backup", {"status": "failed", "error": "The disk is full."}, to="apprise:pager")
    await home.task_where(deliveryStatus="delivered")
    first, repeat = receiver.pages
    assert (first["title"], first["type"]) == ("❌ Backup", "failure")
    assert "The disk is full." in first["message"]
    assert "repeat" in repeat["message"]
    assert "repeat" not in first["message"]

    added = await home.cli(
        "checks", "add", "export", "--to", "apprise:mail", "--escalate", "1s=apprise:pager", "--json"
    )
    await home.api.get(f"{added.json['pingUrl']}/fail")
    await until(lambda: any("escalated to you" in page["message"] for page in receiver.pages))
    assert "hush-hush" not in home.log
    home.check_log()


async def test_the_ping_url_is_called_only_while_every_account_works(home, receiver):
    monitoring = {"ping_url": f"{receiver.url}/alive", "ping_every": "1s"}
    home.configure(apprise={"pager": {"url": "no-such-service://x"}}, monitoring=monitoring)
    await home.serve()
    await until(lambda: "Apprise cannot use the url under [apprise.pager]" in home.log)
    assert (await home.cli("doctor")).code == 1
    assert receiver.pings == 0
    home.configure(apprise={"pager": {"url": receiver.apprise_url}})
    await until(lambda: receiver.pings >= 2)
    assert receiver.pages == []


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        (lambda: web.Response(status=401), Failure.TRANSIENT),
        (lambda: web.Response(status=429), Failure.TRANSIENT),
        (lambda: web.Response(status=404), Failure.PERMANENT),
        ("500", Failure.UNKNOWN),
        ("drop_after_accept", Failure.UNKNOWN),
        (None, Failure.TRANSIENT),
    ],
)
async def test_only_a_failure_that_proves_that_nothing_arrived_is_certain(receiver, fault, failure):
    receiver.fail_next(fault) if fault else await receiver.go_down()
    with pytest.raises(SendError) as raised:
        await AppriseAdapter("pager", url=receiver.apprise_url).send(PAGER, Card("Backup", text="error=404"), "key")
    assert raised.value.failure is failure
    assert "hush-hush" not in str(raised.value)


async def test_a_destination_that_hangs_holds_none_of_the_threads_that_others_need():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    callers = asyncio.Queue()
    async with await asyncio.start_server(lambda _, writer: callers.put_nowait(writer), "127.0.0.1", 0) as server:
        pager = AppriseAdapter("pager", url=f"json://127.0.0.1:{server.sockets[0].getsockname()[1]}/?rto=600")
        sending = asyncio.create_task(pager.send(PAGER, Card("Backup"), "key"))
        with closing(await callers.get()):
            await asyncio.wait_for(asyncio.to_thread(int), 60)
            assert not sending.done()
        with pytest.raises(SendError):
            await sending


async def test_mail_reaches_an_smtp_server_with_its_text_as_text():
    mails = []

    async def converse(reader, writer):
        writer.write(b"220 localhost\r\n")
        while (line := (await reader.readline()).upper()) and not line.startswith(b"QUIT"):
            if line.startswith(b"DATA"):
                writer.write(b"354 Go on\r\n")
                mails.append(message_from_bytes(await reader.readuntil(b"\r\n.\r\n"), policy=policy.default))
            writer.write(b"250 OK\r\n")
        writer.write(b"221 Bye\r\n")
        writer.close()

    async with await asyncio.start_server(converse, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        url = f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&mode=insecure&from=bell@example.com&to=ops@example.com"
        card = Card("❌ Backup", text="<b>full</b>", buttons=(Button("Acknowledge", "ack backup"),))
        await AppriseAdapter("pager", url=url).send(PAGER, card, "key")
        await AppriseAdapter("pager", url=url).upload(PAGER, Upload("report.txt", io.BytesIO(b"3 rows"), "Backup"), "k")
    mail, with_file = mails
    (file,) = with_file.iter_attachments()
    assert (file.get_filename(), file.get_payload(decode=True)) == ("report.txt", b"3 rows")
    assert (mail["Subject"], mail["To"]) == ("❌ Backup", "ops@example.com")
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().splitlines()[:2] == ["<b>full</b>", "Acknowledge, in chat: /tasks ack backup"]
