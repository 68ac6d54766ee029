from prometheus_client.parser import text_string_to_metric_families

from tests.fakes.waiting import until


async def scrape(home):
    families = text_string_to_metric_families((await home.api.get("/metrics")).text)
    return {
        (sample.name.removeprefix("taskbell_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


async def test_the_operator_alone_reads_tasks_outbox_delay_and_accounts(home, telegram):
    await home.create(runtime="cron")
    await home.complete(to="telegram:111")
    await home.task_where(deliveryStatus="delivered")
    await home.cli("event", "--next-heartbeat", "--session", "agent:main:quiet", "Later")

    async def once_connected():
        figures = await scrape(home)
        return figures["account_state", "default", "telegram", "connected"] and figures

    figures = await until(once_connected)
    assert {key[1:]: value for key, value in figures.items() if key[0] == "tasks" and value} == {
        ("cron", "queued"): 1,
        ("cli", "succeeded"): 1,
    }
    assert (figures["tasks", "acp", "lost"], figures["account_state", "default", "telegram", "down"]) == (0, 0)
    assert (figures["outbox_depth", "system_events"], figures["outbox_depth", "messages"]) == (1, 0)
    assert figures["outbox_oldest_age_seconds", "system_events"] > 0
    assert figures["delivery_delay_seconds", "0.5"] >= 0  # Not NaN, which stands for no delivery.

    reporter = (await home.cli("tokens", "add", "ci", "--json")).json["token"]
    assert (await home.api.get("/metrics", headers={"Authorization": f"Bearer {reporter}"})).status_code == 403
