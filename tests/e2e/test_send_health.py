"""What a running service says and does while a platform turns its sends away."""

from aiohttp import web

from tests.e2e.test_metrics import scrape
from tests.fakes.waiting import until
from tests.support.control_ui import UiClient
from tests.support.faults import UploadFault
from tests.support.home import PEOPLE


async def test_status_health_and_the_metrics_say_that_sends_fail_until_they_work(home, fakes):
    slack = fakes["slack"]
    home.configure(slack, **PEOPLE, timing={"send_timeout": "2s"})
    await home.serve()
    await slack.connected()
    slack.fault = lambda: lambda: web.Response(status=503, text="Service Unavailable")
    uploads = UploadFault(slack, "502")
    task_id = await home.create(to="slack:channel:C1")
    (await home.api.put(f"/v1/tasks/{task_id}/files/report.csv", content=b"1")).raise_for_status()
    await home.post(f"/v1/tasks/{task_id}/finish", status="succeeded")

    async def failures():
        return {key[-1]: since for key, since in (await scrape(home)).items() if key[0].startswith("sends_failing")}

    ((reason, since),) = (await until(failures)).items()
    assert "503" in reason
    assert (await scrape(home))["account_state", "default", "slack", "connected"] == 0
    status = (await home.cli("status")).out
    assert "slack@default: sends failing. Sends have failed since 20" in status
    assert reason in status
    (account,) = (await home.cli("status", "--json")).json["accounts"]
    assert (account["state"], account["failingSince"] / 1000, account["failure"]) == ("sends_failing", since, reason)
    async with UiClient(home) as actor:
        await actor.sign_in()
        assert account["detail"] in await actor.read("/ui/health")

    async def says(words):
        return words in (await home.cli("status")).out

    slack.fault = lambda: None
    await until(lambda: says("Uploads have failed since"), 60)
    uploads.end()
    await until(lambda: says("slack@default: connected as"), 60)
    assert await failures() == {}
    home.check_log()


async def test_an_answer_waits_out_the_flood_wait_that_a_result_ran_into(home, telegram):
    telegram.fail_next(lambda: telegram.too_many_requests(600))
    task_id = await home.complete(to="telegram:111")

    async def has_failed():
        return "send_failed" in (await home.api.get(f"/v1/tasks/{task_id}")).text

    await until(has_failed)
    await telegram.command("telegram:111", "telegram:111", wait=False)
    for _ in range(2):
        assert await telegram.command("telegram:222", "telegram:222")
    assert telegram.posts_to("telegram:111") == []
