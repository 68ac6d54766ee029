"""Checks on the real service: the command line, the chats, the page, and kills."""

import asyncio
import re
import signal

from playwright.async_api import expect

from bot.settings.provider import SettingsProvider
from bot.state_folder import StateFolder
from ledger.timing import DAY
from tests.fakes.slack import FakeSlack
from tests.fakes.waiting import until
from tests.support import postgres
from tests.support.control_ui import browser_page, new_link, open_live
from tests.support.home import PEOPLE, PLACES
from tests.support.nodes import holder_of, homes_in

TELEGRAM = PLACES["telegram"]


def alerts_at(fake, place):
    return [post for post in fake.posts_to(place) if not post.is_reply]


async def nothing_is_unsent(home):
    return 'taskbell_outbox_depth{queue="messages"} 0.0' in (await home.api.get("/metrics")).text


async def report(home, name, status, **body):
    await home.create(f"./{name}.sh", check=name, status=status, **body)


async def test_alerts_are_escalated_taken_on_every_copy_followed_by_the_recovery_and_grouped(home, fakes):
    home.configure(*fakes.values(), **PEOPLE)
    await home.serve()
    slack, telegram, discord = fakes["slack"], fakes["telegram"], fakes["discord"]
    chat, anas_dm, channel = PLACES["slack"].chat, TELEGRAM.ana, PLACES["discord"].chat
    escalations = ("--escalate", f"1s={anas_dm}", "--escalate", f"1s={channel}")
    added = (
        await home.cli("checks", "add", "Nightly backup", "--every", "1d", "--to", chat, *escalations, "--json")
    ).json
    assert (added["state"], added["lastRunAt"], added["pingUrl"].startswith(f"{home.url}/ping/")) == ("new", None, True)

    failed = await home.cli("run", "--check", "nightly backup", "--", "sh", "-c", "echo disk full; exit 3")
    assert failed.code == 3
    first = await slack.wait_for_post(chat, "Nightly backup is down")
    assert all(words in first.text for words in ("disk full", "No good run"))
    assert list(first.buttons) == ["Acknowledge", "Mute", "Details"]
    copies = [
        first,
        await telegram.wait_for_post(anas_dm, "escalated"),
        await discord.wait_for_post(channel, "escalated"),
    ]
    elsewhere = await slack.command(PLACES["slack"].other_chat, PLACES["slack"].me, "ack nightly backup")
    assert "There is no check" in elsewhere.text

    await telegram.press(copies[1], "Acknowledge", anas_dm)
    await until(
        lambda: all("Acknowledged by ana" in copy.text and "Acknowledge" not in copy.buttons for copy in copies)
    )
    assert "muted for 2h" in (await slack.command(chat, PLACES["slack"].me, "mute Nightly backup 2h")).text
    await until(lambda: all("Muted by me" in copy.text and "Acknowledged" in copy.text for copy in copies))
    listed, status = await asyncio.gather(slack.command(chat, PLACES["slack"].ana, "checks"), home.cli("status"))
    assert "down · acknowledged by ana" in listed.text
    assert "Checks 1 down · 1 muted" in status.out
    assert 'taskbell_checks{state="down"} 1.0' in (await home.api.get("/metrics")).text

    await report(home, "nightly backup", "succeeded")
    for fake, place in ((slack, chat), (telegram, anas_dm), (discord, channel)):
        await fake.wait_for_post(place, "Nightly backup is up again")
        assert len(alerts_at(fake, place)) == 2
    refused = await slack.command(chat, PLACES["slack"].ana, "mute nightly-backup")
    assert refused.text.startswith("Only me, its owners")
    await many_checks_are_one_message_and_one_press(home, telegram)
    home.check_log()


async def many_checks_are_one_message_and_one_press(home, telegram):
    chat = TELEGRAM.chat
    for number in range(23):
        await report(home, f"job-{number:02} {'long ' * 30}", "failed", to=chat, error="x" * 999)
    alert = await telegram.wait_for_post(chat, "23 checks are down")
    assert "Only me" in (await telegram.press(alert, "Acknowledge all", TELEGRAM.ana)).text
    assert "Acknowledged 23 checks" in (await telegram.press(alert, "Acknowledge all", TELEGRAM.me)).text
    await until(lambda: list(alert.buttons) == ["Mute all"])
    await until(lambda: nothing_is_unsent(home))
    assert (
        len(alerts_at(telegram, chat)),
        "+13 more" in (await telegram.command(chat, TELEGRAM.me, "checks")).text,
    ) == (1, True)


async def test_an_alert_its_escalation_and_its_reminder_come_once_each_across_kills(tmp_path):
    """On one node and on three. Both mostly wait, so they run side by side."""
    with postgres.scratch_database() as url:
        async with asyncio.TaskGroup() as both:
            both.create_task(chase_across_kills(tmp_path / "one", 1, {}))
            both.create_task(chase_across_kills(tmp_path / "three", 3, {"database": url}))


async def chase_across_kills(folder, count, settings):
    """Slack can be read back, so not even a send that a kill cuts short may be repeated."""
    places = PLACES["slack"]
    async with FakeSlack() as slack, homes_in(folder, count) as homes:
        for home in homes:
            home.configure(slack, **PEOPLE, **settings)
        first = homes[0]
        options = ("--to", places.chat, "--escalate", f"3s={places.other_chat}")
        assert (await first.cli("checks", "add", "backup", *options)).code == 0
        await asyncio.gather(*(home.serve() for home in homes))

        async def kill_the_sender():
            victim = await holder_of("slack", homes)
            await victim.stop(signal.SIGKILL)
            await victim.serve()

        await report(first, "backup", "failed")
        await kill_the_sender()  # The alert still waits for others.
        await slack.wait_for_post(places.chat, "backup is down", 90)
        await kill_the_sender()
        await slack.wait_for_post(places.other_chat, "escalated", 90)
        async with SettingsProvider(StateFolder(first.state)).open_ledger() as ledger:
            await ledger.write(bring_the_reminder_forward)
        await kill_the_sender()
        for place in (places.chat, places.other_chat):
            await slack.wait_for_post(place, "Reminder", 90)
        await report(first, "backup", "succeeded")
        for place in (places.chat, places.other_chat):
            await slack.wait_for_post(place, "backup is up again", 90)
            posts = [post.text for post in alerts_at(slack, place)]
            for words in ("backup is down" if place == places.chat else "escalated", "Reminder", "up again"):
                _, *repeats = [text for text in posts if words in text]
                # Another node cannot know that the one which was killed is not just slow, and says so.
                assert all(count > 1 and "may be a repeat" in text for text in repeats), posts
        assert slack.violations == []


async def bring_the_reminder_forward(tx):
    await tx.run(f"UPDATE checks SET last_told_at = last_told_at - {DAY}, wake_at = :now")


async def test_the_page_lists_trouble_first_and_its_buttons_work(home):
    home.configure(**PEOPLE)
    job = ("--name", "report", "--every", "1h55m", "--tz", "Asia/Tokyo", "--command", "echo hi")
    await asyncio.gather(home.serve(), home.cli("cron", "add", *job))
    await report(home, "<b>sync</b>", "failed", error="No <img src=x> route")
    async with browser_page(viewport={"width": 360, "height": 800}) as page:
        await open_live(page, await new_link(home))
        await page.get_by_role("link", name="Checks", exact=True).click()
        down, scheduled = page.locator(".check").nth(0), page.locator(".check").nth(1)
        await expect(down).to_contain_text("The last run failed: No <img src=x> route")
        await expect(scheduled).to_contain_text(re.compile(r"next run in 1h 5\dm.*JST", re.DOTALL))
        await down.locator("summary").press("Enter")
        for row, label, outcome in (
            (down, "Acknowledge", "Acknowledged by me"),
            (down, "Mute", "muted by me"),
            (scheduled, "Run now", "The last run succeeded"),
        ):
            await row.get_by_role("button", name=label).press("Enter")
            await expect(row).to_contain_text(outcome)
        await expect(down.locator("details li")).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
    home.check_log()
